// How each device's time splits into compute, communication, copies and idleness.
#pragma once

#include <functional>

#include "analyzers/process/steps.hpp"

namespace ampscope {

struct LaneMeasures {
  std::vector<Lane> lanes;
  std::vector<TimeBy<Phase>> phases;  ///< Of the main lane, for each step. Empty without lanes.
  /// When the device, or with none the main lane, computed within a window.
  std::function<IntervalSet(std::optional<int> device, Interval window)> compute_in;
};

/// The result refers to the trace.
LaneMeasures measure_lanes(const ProcessTrace& trace, const StepTiling& tiling,
                           const PackedList<Collective>& collectives, QualityNotes& notes);

/// The collective with the part of it that compute hid, and the part that compute waited for.
Collective with_overlap(Collective collective, const LaneMeasures& measures);

/// The host runs ahead of a GPU: what it announces is ready only when the work launched so far has ended.
class Readiness {
 public:
  /// It can be asked of the collectives' launches and the gradients' times.
  Readiness(const ProcessTrace& trace, const Lane* lane, const PackedList<Collective>& collectives,
            const std::vector<GradientMark>& gradients);

  Nanoseconds of(Nanoseconds announced) const;
  Nanoseconds of(const Collective& collective) const;

 private:
  std::vector<Nanoseconds> times_;
  std::vector<Nanoseconds> work_ends_;  ///< Of what was launched before each time, and of all.
};

}  // namespace ampscope
