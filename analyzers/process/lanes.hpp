// How each device's time splits into compute, communication, copies and idleness.
#pragma once

#include <functional>

#include "analyzers/process/launched_work.hpp"
#include "analyzers/process/steps.hpp"

namespace ampscope {

struct LaneMeasures {
  std::vector<Lane> lanes;
  std::vector<TimeBy<Phase>> phases;  ///< Of the main lane, for each step. Empty without lanes.
  /// When the device, or with none the main lane, computed within a window.
  std::function<IntervalSet(std::optional<int> device, Interval window)> compute_in;
  /// When the host set the main lane's pace: while a GPU was idle, or while a CPU waited for no other rank.
  std::function<IntervalSet(Interval window)> hosts_time_in;
};

/// The result refers to the trace.
LaneMeasures measure_lanes(const ProcessTrace& trace, const StepTiling& tiling,
                           const PackedList<Collective>& collectives, QualityNotes& notes);

/// The collective with the part of it that compute hid, and the part that compute waited for.
Collective with_overlap(Collective collective, const LaneMeasures& measures);

/// What the host announces is ready only when the compute launched so far has ended. The result can be asked
/// of the collectives' launches and the gradients' times.
LaunchedWork readiness_of(const ProcessTrace& trace, const Lane* lane,
                          const PackedList<Collective>& collectives,
                          const std::vector<GradientMark>& gradients);

Nanoseconds when_ready(const Collective& collective, const LaunchedWork& readiness);

}  // namespace ampscope
