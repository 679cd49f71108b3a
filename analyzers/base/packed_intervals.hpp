#pragma once

#include "analyzers/base/intervals.hpp"
#include "analyzers/base/start_order.hpp"

namespace ampscope {

template <>
struct Packing<Interval> {
  static constexpr std::size_t kColumns = 2;
  static void columns(auto& row, auto& column) {
    column(row.start);
    column(row.end, row.start);
  }
};

/// A union of intervals that may have a part for each collective of a long run. It is looked at one window
/// at a time.
class PackedIntervals {
 public:
  PackedIntervals() = default;
  explicit PackedIntervals(StartOrder<Interval> intervals);

  bool empty() const { return parts_.empty(); }
  /// From its first start to its last end. It is not empty.
  Interval extent() const { return {parts_[0].start, parts_.back().end}; }
  IntervalSet within(Interval window) const;

 private:
  PackedList<Interval> parts_;
};

}  // namespace ampscope
