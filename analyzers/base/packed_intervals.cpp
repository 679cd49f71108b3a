#include "analyzers/base/packed_intervals.hpp"

namespace ampscope {

PackedIntervals::PackedIntervals(StartOrder<Interval> intervals) {
  std::optional<Interval> growing;
  std::move(intervals).drain([&](Interval next) {
    if (next.length() <= 0) return;
    if (growing && next.start <= growing->end) {
      growing->end = std::max(growing->end, next.end);
      return;
    }
    if (growing) parts_.push_back(*growing);
    growing = next;
  });
  if (growing) parts_.push_back(*growing);
}

IntervalSet PackedIntervals::within(Interval window) const {
  IntervalSet result;
  for (std::size_t index = parts_.partition_point([&](Interval part) { return part.end <= window.start; });
       index < parts_.size(); ++index) {
    const Interval part = parts_[index];
    if (part.start >= window.end) break;
    result.append(part.clipped_to(window));
  }
  return result;
}

}  // namespace ampscope
