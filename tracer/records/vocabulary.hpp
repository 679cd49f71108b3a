// One spelling for what PyTorch, NCCL, Gloo and nccl-tests each spell their own way.
#pragma once

#include <optional>
#include <string_view>

#include "tracer/records/records.hpp"

namespace ampscope {

/// The operation in a name such as "nccl:_all_gather_base", "ncclAllReduce" or "all_reduce_perf".
CollectiveOp collective_op_in(std::string_view name);

/// Products come first, then convolutions, then attention.
enum class OperatorKind {
  product,  ///< Of its first two arguments.
  product_after_bias,
  convolution,
  convolution_backward,
  attention,  ///< With heads before the sequence.
  attention_backward,
  flash_attention,  ///< With the sequence before the heads.
  flash_attention_backward,
  flex_attention_backward,  ///< As `attention_backward`, but the query comes first.
  opaque,                   ///< It multiplies, but its shapes do not say how much.
};

/// Nothing for an operator of PyTorch's that does not multiply matrices.
std::optional<OperatorKind> operator_kind(std::string_view name);

struct DataType {
  std::string_view name;  ///< "fp32", "fp16", "bf16", "int64", ...
  int bytes = 0;
};

/// The type that "Float", "c10::Half", "ncclBfloat16" or "long int" means.
std::optional<DataType> canonical_dtype(std::string_view name);

}  // namespace ampscope
