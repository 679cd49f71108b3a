// The times for which a process's recording lacks detail, or only kernels.
#pragma once

#include <limits>
#include <vector>

#include "analyzers/base/intervals.hpp"

namespace ampscope {

class Gaps {
 public:
  /// False for a record that is about something else: see tracer/records/coverage.hpp.
  bool take(const Mark& mark, const StringPool& strings);
  bool take(const Range& range, const StringPool& strings);

  /// Outside the windows of detail.
  IntervalSet summarised() const;
  /// That, and the time in which kernels were not recorded for another reason.
  IntervalSet uncaptured() const;
  bool ends_switched_off() const;

 private:
  using Switches = std::vector<std::pair<Nanoseconds, bool>>;

  Switches detail_;
  Switches gpu_;
  std::vector<Interval> removed_;
  Nanoseconds dropped_from_ = std::numeric_limits<Nanoseconds>::max();
};

/// A window opens and closes as a step's range begins, which is a moment after the step before has ended.
inline bool is_summarised(Interval step, const IntervalSet& summarised) {
  return summarised.holds(std::max(step.start, step.end - 1)) ||
         summarised.length_within(step) > step.length() / 2;
}

}  // namespace ampscope
