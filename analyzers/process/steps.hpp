#pragma once

#include <span>

#include "analyzers/process/process_trace.hpp"

namespace ampscope {

struct StepTiling {
  StepSource source = StepSource::none;
  std::vector<Step> steps;
  bool numbers_replaced = false;  ///< The job's own repeat or fall, so its marks name the wrong steps.
};

/// Whether ranges of this role can be what ends a step.
bool may_end_steps(RangeRole role);

/// The steps' numbers and their time on the host. It needs only the trace's strings, span and ranges.
StepTiling tile_host_time(const ProcessTrace& trace, const Classifier& classifier);

/// How many steps a profiler recorded whole. It may stop inside a step, or lose the GPU's last buffers and
/// still have the host's ranges. `kernels` has each step's count.
std::size_t count_whole_steps(const StepTiling& tiling, std::span<const std::int64_t> kernels);

/// The same steps with their time on the GPU, and the time of their replays.
StepTiling find_steps(const ProcessTrace& trace, const Classifier& classifier, QualityNotes& notes);

/// If so, the few steps that only a GPU's host has timed can be left out of statistics.
inline bool is_mostly_on_own_clock(const std::vector<Step>& steps) {
  return 10 * std::ranges::count(steps, StepClock::own, &Step::clock) >= 9 * std::ssize(steps);
}

/// The step that launched something at this host time.
std::optional<StepIndex> step_launching(const std::vector<Step>& steps, Nanoseconds launch);

}  // namespace ampscope
