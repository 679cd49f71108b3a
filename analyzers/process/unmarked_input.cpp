#include "analyzers/process/unmarked_input.hpp"

#include <algorithm>
#include <set>

#include "analyzers/process/steps.hpp"

namespace ampscope {
namespace {

/// By launch: the time since the launch before it, for each copy of a batch.
std::vector<Interval> waits_before_batches(const GpuRecords& gpu) {
  std::vector<Nanoseconds> copies;
  for (const GpuWork& work : gpu.work) {
    if (work.may_be_batch) copies.push_back(work.launch);
  }
  std::ranges::sort(copies);
  std::vector<Interval> waits(copies.size());
  for (std::size_t index = 0; index < copies.size(); ++index)
    waits[index] = {index > 0 ? copies[index - 1] : kBeforeTheTrace, copies[index]};
  for (const GpuWork& work : gpu.work) {
    const auto next = std::ranges::upper_bound(waits, work.launch, {}, &Interval::end);
    if (next != waits.end()) next->start = std::max(next->start, work.launch);
  }
  return waits;
}

}  // namespace

IntervalSet find_unmarked_input(const ProcessTrace& trace, const std::vector<Step>& steps) {
  // Offloading copies tensors to the GPU all through a step. A batch comes before the step's work.
  constexpr double kEarlyLaunches = 0.1;
  const std::vector<Interval> waits = waits_before_batches(trace.gpu);
  if (waits.empty()) return {};
  std::vector<Nanoseconds> launches;
  for (const GpuWork& work : trace.gpu.work) {
    if (work.activity == Activity::compute) launches.push_back(work.launch);
  }
  std::ranges::sort(launches);
  const auto launched_by = [&launches](Nanoseconds time) {
    return static_cast<double>(std::ranges::lower_bound(launches, time) - launches.begin());
  };

  std::vector<Interval> input;
  std::set<StepIndex> with_input;
  for (const Interval wait : waits) {
    const std::optional<StepIndex> index = step_launching(steps, wait.end);
    if (!index) continue;
    const Interval step = steps[index->get()].host;
    const double before = launched_by(step.start);
    if (launched_by(wait.end) - before > kEarlyLaunches * (launched_by(step.end) - before)) continue;
    input.push_back(wait.clipped_to(step));
    with_input.insert(*index);
  }
  if (2 * with_input.size() <= steps.size()) return {};
  IntervalSet found = IntervalSet(std::move(input)).without(trace.synchronising).without(trace.paused);
  for (const IntervalSet& phase : trace.phases) found = found.without(phase);
  return found;
}

}  // namespace ampscope
