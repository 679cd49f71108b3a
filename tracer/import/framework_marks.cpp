#include "tracer/import/framework_marks.hpp"

#include <algorithm>
#include <string>
#include <tuple>

#include "tracer/records/text.hpp"

namespace ampscope::import {

struct MarkRule {
  enum class Covers { all, gathers, reductions, messages };

  std::string_view prefix;
  Purpose purpose = Purpose::other;
  Covers covers = Covers::all;
  std::string_view sharding;
};

namespace {

using enum Purpose;
using enum MarkRule::Covers;

/// The first whose prefix fits decides. The prefix of an autograd function also fits its backward node.
constexpr MarkRule kRules[] = {
    {"FSDP::all_gather", parameters, gathers, "fsdp2"},
    {"FSDP::pre_forward", parameters, gathers, "fsdp2"},
    {"FSDP::pre_backward", parameters, gathers, "fsdp2"},
    {"FSDP::post_backward_re", gradients, reductions, "fsdp2"},
    {"FullyShardedDataParallel._pre_", parameters, gathers, "fsdp1"},
    {"FullyShardedDataParallel._post_backward_prefetch", parameters, gathers, "fsdp1"},
    {"FullyShardedDataParallel._post_backward_hook", gradients, reductions, "fsdp1"},
    // DTensor
    {"Redistribute", activations},
    {"NestedRedistribute", activations},
    {"_FromTorchTensorBackward", activations},
    {"_ToTorchTensorBackward", activations},
    // torch.distributed.pipelining
    {"PP:", pipeline, messages},
    {"Forward ", pipeline, messages},
    {"Backward ", pipeline, messages},
    // Megatron
    {"_CopyToModelParallelRegion", activations},
    {"_ReduceFromModelParallelRegion", activations},
    {"_ScatterToModelParallelRegion", activations},
    {"_GatherFromModelParallelRegion", activations},
    {"_ScatterToSequenceParallelRegion", activations},
    {"_GatherFromSequenceParallelRegion", activations},
    {"_ReduceScatterToSequenceParallelRegion", activations},
    {"_AllGatherFromTensorParallelRegion", activations},
    {"_ReduceScatterToTensorParallelRegion", activations},
    {"LinearWithGradAccumulationAndAsyncCommunication", activations},
    {"_VocabParallelCrossEntropy", activations},
    // DeepSpeed's autograd functions, and then its NVTX ranges
    {"_SeqAllToAll", activations},
    {"PreBackwardFunctionForModule", parameters, gathers, "zero3"},
    {"PartitionedParameterCoordinator.fetch_sub_module", parameters, gathers, "zero3"},
    {"DeepSpeedZeroOptimizer_Stage3._post_step", parameters, gathers, "zero3"},
    {"DeepSpeedZeroOptimizer_Stage3.__avg_scatter_", gradients, reductions, "zero3"},
    {"DeepSpeedZeroOptimizer_Stage3.has_overflow", other, all, "zero3"},
    {"DeepSpeedZeroOptimizer_Stage3.get_grad_norm_direct", other, all, "zero3"},
    {"DeepSpeedEngine.allreduce_gradients", gradients, reductions},
};

bool speaks_for(const MarkRule& rule, CollectiveOp op) {
  switch (rule.covers) {
    case gathers:
      return op == CollectiveOp::allgather;
    case reductions:
      return op == CollectiveOp::allreduce || op == CollectiveOp::reducescatter || op == CollectiveOp::reduce;
    case messages:
      return op == CollectiveOp::send || op == CollectiveOp::recv || op == CollectiveOp::sendrecv;
    case all:
      break;
  }
  return op != CollectiveOp::barrier;
}

/// "FSDP::all_gather (layers.0)". The root's has no brackets. Wrappers are left out, as the hook does.
std::string unit_in(std::string_view name) {
  const std::size_t open = name.find(" (");
  const std::size_t close = name.rfind(')');
  if (open == std::string_view::npos || close == std::string_view::npos || close < open) return "(root)";
  std::string unit;
  for (std::string_view rest = name.substr(open + 2, close - open - 2); !rest.empty();) {
    const std::string_view part = rest.substr(0, rest.find('.'));
    rest.remove_prefix(std::min(part.size() + 1, rest.size()));
    if (part != "_orig_mod" && part != "_checkpoint_wrapped_module")
      unit.append(unit.empty() ? "" : ".").append(part);
  }
  return unit.empty() ? "(root)" : unit;
}

bool is_one_number(const CollectiveCall& call) { return call.bytes && *call.bytes <= 8; }

}  // namespace

void FrameworkMarks::add(std::string_view name, ThreadId thread, Nanoseconds start, Nanoseconds end) {
  constexpr std::string_view kNode = "autograd::engine::evaluate_function: ";
  if (name.starts_with("aten::")) return;
  if (name.starts_with(kNode)) name.remove_prefix(kNode.size());
  // The first letter rules out nearly all of them, at far less cost than a comparison.
  const auto* rule = std::ranges::find_if(kRules, [name](const MarkRule& each) {
    return name.starts_with(each.prefix.front()) && name.starts_with(each.prefix);
  });
  if (rule == std::end(kRules)) return;
  if (!rule->sharding.empty()) sharding_ = rule->sharding;
  spans_.push_back(
      {thread, start, end, rule, rule->sharding == "fsdp2" ? writer_.intern(unit_in(name)) : kNoString});
}

void FrameworkMarks::finish() {
  std::ranges::stable_sort(spans_, [](const Span& one, const Span& another) {
    return std::tie(one.thread, one.start, another.end) < std::tie(another.thread, another.start, one.end);
  });
  const Span* open = nullptr;
  for (Span& span : spans_) {
    while (open != nullptr && (open->thread != span.thread || open->end <= span.start)) open = open->outer;
    span.outer = open;
    open = &span;
  }
  if (!sharding_.empty()) writer_.add(Setting{SettingScope::config, "sharding", std::string(sharding_)});
}

void FrameworkMarks::label(CollectiveCall& call, ThreadId thread, Nanoseconds time) const {
  const auto after = std::ranges::upper_bound(spans_, std::pair(thread, time), {}, [](const Span& span) {
    return std::pair(span.thread, span.start);
  });
  // Real marks nest a few deep. The limit keeps a damaged trace from taking quadratic time.
  constexpr int kDeepest = 256;
  const Span* span = after == spans_.begin() ? nullptr : &*std::prev(after);
  for (int depth = 0; span != nullptr && span->thread == thread && depth < kDeepest;
       span = span->outer, ++depth) {
    if (span->end < time || !speaks_for(*span->rule, call.op)) continue;
    // DTensor also sums norms and losses, and FSDP has it sum the gradients that are left partial.
    const bool is_activation = span->rule->purpose == activations;
    call.purpose = is_activation && is_one_number(call) ? other : span->rule->purpose;
    call.unit = span->unit;
    if (!is_activation) return;
  }
}

}  // namespace ampscope::import
