#include "analyzers/process/classifier.hpp"

#include <re2/re2.h>

#include <algorithm>
#include <initializer_list>
#include <utility>

#include "tracer/records/nvtx_events.hpp"
#include "tracer/records/sink.hpp"
#include "tracer/records/text.hpp"
#include "tracer/records/vocabulary.hpp"

namespace ampscope {
namespace {

std::shared_ptr<const RE2> compile(const std::string& pattern, std::string_view option, bool case_sensitive) {
  RE2::Options options(RE2::Quiet);
  options.set_case_sensitive(case_sensitive);
  auto compiled = std::make_shared<const RE2>(pattern, options);
  if (!compiled->ok()) {
    throw InputError(std::string(option) + " " + pattern, "not a regular expression (" + compiled->error() +
                                                              "). Use RE2 syntax, such as 'name_(\\d+)'.");
  }
  return compiled;
}

bool found(const RE2& pattern, std::string_view text) {
  return RE2::PartialMatch({text.data(), text.size()}, pattern);
}

bool contains_any(std::string_view text, std::initializer_list<std::string_view> parts) {
  return std::ranges::any_of(parts, [text](std::string_view part) { return contains(text, part); });
}

/// A kernel's name without its template and function arguments, which may name anything.
std::string bare_name(std::string_view name) {
  constexpr std::string_view kAnonymous = "(anonymous namespace)";
  std::string text;
  int depth = 0;
  for (std::size_t at = 0; at < name.size(); ++at) {
    const char c = name[at];
    if (c == '(' && depth == 0) {
      if (!name.substr(at).starts_with(kAnonymous)) break;
      at += kAnonymous.size() - 1;
    } else if (c == '<' || c == '>') {
      depth = std::max(0, depth + (c == '<' ? 1 : -1));
    } else if (depth == 0) {
      text += c;
    }
  }
  return text;
}

std::string function_name(std::string_view name) { return lower_case(bare_name(name)); }

/// Transformer Engine calls every collective `userbuffers_fp16_sum_inplace_gpu_*`, and marks the gathers and
/// reduce-scatters. Its `kuserbuffers_pushsend` and the like are hops of those two, and no pipeline's
/// messages.
CollectiveOp op_of_userbuffers(std::string_view function) {
  if (!contains(function, "_sum_inplace_")) return CollectiveOp::unknown;
  if (function.ends_with("_ag")) return CollectiveOp::allgather;
  return contains(function, "_rs") ? CollectiveOp::reducescatter : CollectiveOp::allreduce;
}

RangeRole role_of_annotation(std::string_view name) {
  using enum RangeRole;
  static constexpr std::pair<std::string_view, RangeRole> kRoles[] = {
      {"step", annotated_step},     {"data", data},
      {"forward", forward},         {"backward", backward},
      {"optimizer", optimizer},     {"blocked", blocked},
      {"replay", replay},           {"checkpoint", checkpoint},
      {"evaluation", evaluation},   {"rollouts", rollouts},
      {"compilation", compilation}, {"garbage_collection", garbage_collection}};
  const auto* role = std::ranges::find(kRoles, name, [](const auto& entry) { return entry.first; });
  return role == std::end(kRoles) ? none : role->second;
}

RangeRole role_of_foreign_range(std::string_view name) {
  using enum RangeRole;
  static constexpr std::pair<std::string_view, RangeRole> kPrefixes[] = {
      {"ProfilerStep#", profiler_step},
      {"Optimizer.step#", optimizer_step},
      {"aten::_amp_foreach_non_finite_check_and_unscale", unscale},
      {"aten::_amp_non_finite_check_and_unscale", unscale},
      {"aten::_amp_update_scale", scale_update},
      {"aten::_fused_adam", fused_optimizer},
      {"aten::_fused_sgd", fused_optimizer},
      {"aten::_fused_adagrad", fused_optimizer},
      {"aten::item", read_scalar},
      {"enumerate(DataLoader)#", data},
      {"DistributedDataParallel.forward", forward},
      {"FullyShardedDataParallel.forward", forward},
      {"autograd::engine::evaluate_function", backward},
      // DTensor waits inside whichever operator first needs the result.
      {"_c10d_functional::wait_tensor", blocked},
      {"Python GC", garbage_collection},
      {"_compile.compile_inner", compilation},
      {"c10d::", communication},
      {"_c10d_functional::", communication},
      {"gloo:", communication},
      {"nccl:", communication},
      {"record_param_comms", communication}};
  for (const auto& [prefix, role] : kPrefixes) {
    if (name.starts_with(prefix)) return role;
  }
  // The names that people give their own ranges: "## forward ##", "Backward pass", "optimizer.step()".
  if (name.size() > 32) return none;
  std::string word = lower_case(name);
  std::erase_if(word, [](char c) { return c < 'a' || c > 'z'; });
  if (word == "forward" || word == "forwardpass") return forward;
  if (word == "backward" || word == "backwardpass") return backward;
  if (word == "optimizer" || word == "optimizerstep") return optimizer;
  if (word == "dataloading" || word == "dataloader" || word == "loaddata") return data;
  if (word == "eval" || word == "evaluate" || word == "evaluation" || word == "validate" ||
      word == "validation")
    return evaluation;
  if (word == "checkpoint" || word == "savecheckpoint" || word == "checkpointsave") return checkpoint;
  if (word == "gc" || word == "gccollect" || word == "garbagecollection") return garbage_collection;
  return none;
}

}  // namespace

Classifier::Classifier(const std::vector<std::string>& comm_kernels, const std::string& step_range) {
  for (const std::string& pattern : comm_kernels)
    comm_kernels_.push_back(compile(pattern, "--comm-kernel", false));
  if (!step_range.empty()) step_range_ = compile(step_range, "--step-range", true);
}

bool Classifier::is_comm_kernel(std::string_view name) const {
  if (std::ranges::any_of(comm_kernels_, [name](const auto& pattern) { return found(*pattern, name); }))
    return true;
  const std::string function = bare_name(name);
  // Inductor names a compute kernel after the operators that it fuses, collectives included.
  if (function.starts_with("triton_")) return false;
  // Each must begin a word, or small_reduce and AsyncClone would match.
  static const RE2 kCommunication(
      R"((^|[^a-zA-Z])(?i:nccl|rccl|msccl|nvshmem|k?userbuffers|symmetric_memory::|)"
      R"((intra|inter)node(_ll)?::|deep_ep::pcie::|deep_ep::elastic::(hybrid_)?(dispatch|combine|barrier|pp_\w+)_impl|)"
      R"(hybrid_ep::(dispatch|combine|device_sync|rdma_sync|ag_nvl)_kernel|)"
      R"(multimem_|cross_device_reduce|all_?(reduce|gather|to_?all)|reduce_?scatter)|)"
      R"(Nccl|NCCL|All(?i:reduce|gather|toall)|Reduce[Ss]catter)");
  return found(kCommunication, function);
}

RangeRole Classifier::role_of(std::string_view domain, std::string_view name) const {
  if (domain == kModuleDomain || domain == kRegionDomain || domain == kGraphDomain) return RangeRole::none;
  if (step_range_ && found(*step_range_, name)) return RangeRole::chosen_step;
  return domain == kAnnotationDomain ? role_of_annotation(name) : role_of_foreign_range(name);
}

std::optional<std::int64_t> Classifier::step_number_in(std::string_view name) const {
  std::string group;
  if (step_range_ && step_range_->NumberOfCapturingGroups() > 0 &&
      RE2::PartialMatch({name.data(), name.size()}, *step_range_, &group)) {
    if (const auto number = parse_number<std::int64_t>(group)) return number;
  }
  constexpr std::string_view kDigits = "0123456789";
  name = name.substr(0, name.find_last_of(kDigits) + 1);
  return parse_number<std::int64_t>(name.substr(name.find_last_not_of(kDigits) + 1));
}

CollectiveOp op_of_kernel(std::string_view name) {
  const std::string function = function_name(name);
  if (contains(function, "cross_device_reduce")) return CollectiveOp::allreduce;
  // DeepEP sends tokens to their experts, and back.
  static const RE2 kExperts(R"(::(hybrid_)?(dispatch|combine)(_impl|_kernel|_pcie|_ll)?$)");
  if (found(kExperts, function)) return CollectiveOp::alltoall;
  if (contains(function, "userbuffers_")) return op_of_userbuffers(function);
  const CollectiveOp op = collective_op_in(function);
  return op == CollectiveOp::sendrecv ? CollectiveOp::unknown : op;
}

std::optional<Precision> matrix_precision(std::string_view name) {
  const std::string text = lower_case(name);
  std::string function = function_name(name);
  // Most of this library is embedding lookups, whatever its name says.
  static const RE2 kLibrary("fbgemm");
  RE2::GlobalReplace(&function, kLibrary, "");
  if (function.starts_with("triton_") && !function.starts_with("triton_tem_")) return std::nullopt;
  const bool is_attention = contains_any(function, {"flash", "fmha", "attention", "attn_", "sdpa"});
  const bool is_product =
      contains_any(function, {"gemm", "gemv", "matmul", "nvjet", "cijk_", "xmma", "cudnn_", "convolve",
                              "conv2d", "conv_", "conv3d", "dgrad", "wgrad", "fprop", "winograd",
                              "miopensp3asmconv", "triton_tem_"}) ||
      (contains(function, "cutlass") && contains_any(text, {"gemm", "fprop", "dgrad", "wgrad", "flash"}));
  if (!is_attention && !is_product) return std::nullopt;
  // Helpers of a convolution or a split product move data and multiply no matrices.
  if (contains_any(function,
                   {"nchwtonhwc", "nhwctonchw", "transform", "splitkreduce", "computeoffsets", "computewgrad",
                    "computebo", "merge_attn_states", "reshape_and_cache", "init_device_workspace"})) {
    return std::nullopt;
  }

  // cuBLASLt's nvjet_XYZ names the input type first: h is fp16, t is bf16, q and r are fp8. In cuDNN's
  // hmma_fp32_traits the inputs are fp16, and only the sum is in fp32.
  static const RE2 kReduced(
      R"(fp16|bf16|(^|[^t])f16|half|bfloat|fp8|e4m3|e5m2|e2m1|int8|i8i8|hgemm|h(884|1688|16816)|[_:]hcudnn|)"
      R"(hmma_fp32|[iq]mma_|nvjet_(sm\d+_)?[htqr]|cijk_[a-z]+_[a-z]+_(h|b|f8|i8))");
  // An "s1688" with no type is the tensor cores' fp32 mode.
  static const RE2 kTf32(R"(tf32|tensorop_s1688|nvjet_(sm\d+_)?s)");
  static const RE2 kFull(
      R"(sgemm|dgemm|cgemm|zgemm|scudnn|f32f32|fp32|_f32|f64|<(\w+, )*(float|double)|cijk_[a-z]+_[a-z]+_[sd])");
  if (found(kReduced, text)) return Precision::reduced;
  if (found(kTf32, text)) return Precision::tf32;
  return found(kFull, text) ? Precision::full : Precision::unknown;
}

RangeRole role_of_frame(std::string_view name) {
  if (name == "Python GC" || name == "<built-in function collect>") return RangeRole::garbage_collection;
  const bool saves = name.ends_with("): save") &&
                     contains_any(name, {"torch/serialization.py(", "checkpoint/state_dict_saver.py("});
  if (saves || (name.ends_with("): save_file") && contains(name, "safetensors/")))
    return RangeRole::checkpoint;
  return name.ends_with("): evaluate") && contains(name, "transformers/trainer.py(") ? RangeRole::evaluation
                                                                                     : RangeRole::none;
}

bool is_allocating_call(std::string_view name) {
  static const RE2 kAllocating(
      R"(^((cuda|hip)(Malloc|Free|Host(Alloc|Malloc|Free))|(cu|hip)Mem(Alloc|Free|Create|Release|Map|Unmap|SetAccess)))");
  return found(kAllocating, name);
}

bool is_synchronising_call(std::string_view name) {
  const std::string text = lower_case(name);
  return contains(text, "synchronize") || (contains(text, "memcpy") && !contains(text, "async"));
}

}  // namespace ampscope
