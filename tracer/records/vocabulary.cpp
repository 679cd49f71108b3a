#include "tracer/records/vocabulary.hpp"

#include <string>
#include <unordered_map>
#include <utility>

#include "tracer/records/text.hpp"

namespace ampscope {
namespace {

std::string letters_and_digits(std::string_view name) {
  std::string text = lower_case(name);
  std::erase_if(text, [](char c) { return (c < 'a' || c > 'z') && (c < '0' || c > '9'); });
  return text;
}

/// Enough to tell a few dozen known names apart. Every operator of a trace is looked up among them.
struct QuickHash {
  std::size_t operator()(std::string_view name) const {
    if (name.empty()) return 0;
    const auto byte = [](char c) -> std::size_t { return static_cast<unsigned char>(c); };
    return name.size() << 16 | byte(name.front()) << 8 | byte(name.back());
  }
};

}  // namespace

CollectiveOp collective_op_in(std::string_view name) {
  using enum CollectiveOp;
  // Longer names come before the shorter ones that they contain.
  static constexpr CollectiveOp kOps[] = {allreduce, allgather, reducescatter, alltoall, broadcast, sendrecv,
                                          barrier,   reduce,    gather,        scatter,  send,      recv};
  const std::string text = letters_and_digits(name);
  for (const CollectiveOp op : kOps) {
    if (contains(text, name_of(op))) return op;
  }
  return contains(text, "bcast") ? broadcast : unknown;
}

std::optional<OperatorKind> operator_kind(std::string_view name) {
  using enum OperatorKind;
  if (name.starts_with("flash_attn") || name.starts_with("torch_attn::_varlen_attn")) {
    if (name.ends_with("backward")) return flash_attention_backward;
    return name.ends_with("forward") || name.ends_with("varlen_attn") ? std::optional(flash_attention)
                                                                      : std::nullopt;
  }
  if (name == "higher_order::flex_attention") return attention;
  if (name == "higher_order::flex_attention_backward") return flex_attention_backward;
  constexpr std::string_view kNamespace = "aten::";
  if (!name.starts_with(kNamespace)) return std::nullopt;
  name.remove_prefix(kNamespace.size());
  if (name.starts_with("_scaled_dot_product_") && !name.starts_with("_scaled_dot_product_attention"))
    return name.ends_with("backward") ? attention_backward : attention;

  // clang-format off
  static const std::unordered_map<std::string_view, OperatorKind, QuickHash> kKinds = {
      {"mm", product}, {"bmm", product}, {"_int_mm", product}, {"_scaled_mm", product}, {"_scaled_mm_v2", product},
      {"_grouped_mm", product}, {"_scaled_grouped_mm", product}, {"_scaled_grouped_mm_v2", product},
      {"addmm", product_after_bias}, {"addmm_", product_after_bias}, {"_addmm_activation", product_after_bias},
      {"baddbmm", product_after_bias}, {"baddbmm_", product_after_bias},
      {"addbmm", product_after_bias}, {"addbmm_", product_after_bias},
      {"convolution", convolution}, {"convolution_backward", convolution_backward},
      {"_cudnn_attention_forward", attention}, {"_cudnn_attention_backward", attention_backward},
      {"_flash_attention_forward", flash_attention}, {"_flash_attention_backward", flash_attention_backward},
      {"_efficient_attention_forward", flash_attention}, {"_efficient_attention_backward", flash_attention_backward},
      // Older releases have only the backends' own, whose arguments differ.
      {"cudnn_convolution_backward", opaque},
      {"cudnn_convolution_relu", opaque}, {"cudnn_convolution_add_relu", opaque}, {"conv_tbc", opaque},
      {"_cudnn_rnn", opaque}, {"miopen_rnn", opaque}, {"mkldnn_rnn_layer", opaque}, {"mkldnn_linear", opaque},
      {"_native_multi_head_attention", opaque}, {"_transformer_encoder_layer_fwd", opaque},
      {"_weight_int4pack_mm", opaque}, {"_weight_int4pack_mm_for_cpu", opaque}, {"_weight_int8pack_mm", opaque},
      {"_weight_int4pack_mm_with_scales_and_zeros", opaque}, {"_dyn_quant_matmul_4bit", opaque},
      {"_mixed_dtypes_linear", opaque}, {"_cslt_sparse_mm", opaque}, {"_sparse_semi_structured_mm", opaque},
      {"_sparse_semi_structured_addmm", opaque}, {"_sparse_semi_structured_linear", opaque},
  };
  // clang-format on
  const auto known = kKinds.find(name);
  return known != kKinds.end() ? std::optional(known->second) : std::nullopt;
}

std::optional<DataType> canonical_dtype(std::string_view name) {
  if (name.empty()) return std::nullopt;
  static constexpr std::pair<DataType, std::string_view> kSpellings[] = {
      {{"fp32", 4}, " fp32 float float32 f32 "},
      {{"fp16", 2}, " fp16 half float16 f16 "},
      {{"bf16", 2}, " bf16 bfloat16 "},
      {{"fp64", 8}, " fp64 double float64 f64 "},
      {{"fp8", 1}, " fp8 float8e4m3 float8e5m2 float8e4m3fn float8e4m3fnuz float8e5m2fnuz f8e4m3 f8e5m2 "},
      {{"int64", 8}, " int64 long longint longlong longlongint i64 "},
      {{"uint64", 8}, " uint64 unsignedlong longunsignedint u64 "},
      {{"int32", 4}, " int32 int i32 "},
      {{"uint32", 4}, " uint32 unsignedint u32 "},
      {{"int16", 2}, " int16 short shortint "},
      {{"int8", 1}, " int8 char signedchar i8 "},
      {{"uint8", 1}, " uint8 byte unsignedchar u8 "},
      {{"bool", 1}, " bool "},
      {{"complex64", 8}, " complex64 complexfloat "},
      {{"complex128", 16}, " complex128 complexdouble "},
  };
  std::string text = letters_and_digits(name);
  for (const std::string_view prefix : {"c10", "nccl", "torch"}) {
    if (text.starts_with(prefix)) text.erase(0, prefix.size());
  }
  const std::string word = ' ' + text + ' ';
  for (const auto& [type, spellings] : kSpellings) {
    if (contains(spellings, word)) return type;
  }
  return std::nullopt;
}

}  // namespace ampscope
