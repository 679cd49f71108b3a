#include "analyzers/process/usage.hpp"

#include <algorithm>
#include <cmath>

namespace ampscope {
namespace {

/// A value that cannot be true counts as not given.
template <typename Number>
void take(std::optional<Number>& kept, std::optional<Number> given, Number most) {
  if (given && *given >= 0 && *given <= most) kept = given;
}

void merge(Usage& kept, const Usage& mark) {
  for (const auto count : {&Usage::samples, &Usage::tokens, &Usage::elements, &Usage::peak_memory,
                           &Usage::held_memory, &Usage::allocator_retries, &Usage::sampling_time})
    take(kept.*count, mark.*count, std::int64_t{1} << 50);
  take(kept.padding, mark.padding, 1.0);
  take(kept.flops, mark.flops, 1e30);
  kept.sampled = kept.sampled || mark.sampled;
}

/// DTensor's operator has the whole tensors' shapes, and holds the one that works on this rank's part.
void add_operators(std::vector<CountedOperator> operators, const std::vector<Step>& steps,
                   std::vector<Usage>& usage) {
  std::ranges::sort(operators, {}, [](const CountedOperator& each) {
    return std::tuple(each.thread, each.time.start, -each.time.end);
  });
  for (std::size_t index = 0; index < operators.size(); ++index) {
    const CountedOperator& each = operators[index];
    const CountedOperator* next = index + 1 < operators.size() ? &operators[index + 1] : nullptr;
    const auto step = step_launching(steps, each.time.start);
    if (!step || (next != nullptr && next->thread == each.thread && each.time.holds(next->time.start)))
      continue;
    std::optional<double>& flops = usage[step->get()].flops;
    flops = flops.value_or(0) + each.flops;
  }
  for (Usage& each : usage) {
    if (each.flops && !(std::isfinite(*each.flops) && *each.flops >= 0)) each.flops.reset();
  }
}

}  // namespace

std::vector<Usage> usage_by_step(const std::deque<Usage>& marks, const ProcessTrace& trace,
                                 const StepTiling& tiling) {
  const bool marks_fit =
      !marks.empty() && tiling.source == StepSource::annotations && !tiling.numbers_replaced;
  if (!marks_fit && trace.counted_operators.empty()) return {};
  const std::vector<Step>& steps = tiling.steps;
  std::vector<Usage> usage(steps.size());
  // A profiler sees no operator in the replay of a CUDA graph.
  if (std::ranges::none_of(trace.gpu.work, [](const GpuWork& work) { return work.in_graph; }))
    add_operators(trace.counted_operators, steps, usage);
  if (!marks_fit) return usage;
  for (const Usage& mark : marks) {
    const auto step = std::ranges::lower_bound(steps, mark.step, {}, &Step::number);
    if (step != steps.end() && step->number == mark.step)
      merge(usage[static_cast<std::size_t>(step - steps.begin())], mark);
  }
  return usage;
}

}  // namespace ampscope
