// Arithmetic on sets of time.
#pragma once

#include <algorithm>
#include <optional>
#include <span>
#include <vector>

#include "tracer/records/records.hpp"

namespace ampscope {

/// From `start` up to, and not including, `end`.
struct Interval {
  Nanoseconds start = 0;
  Nanoseconds end = 0;

  Nanoseconds length() const { return end - start; }
  bool holds(Nanoseconds time) const { return start <= time && time < end; }
  Interval clipped_to(Interval window) const {
    return {std::max(start, window.start), std::min(end, window.end)};
  }
  bool operator==(const Interval&) const = default;
};

/// The shortest interval that holds both.
inline Interval spanning(std::optional<Interval> so_far, Interval more) {
  return so_far ? Interval{std::min(so_far->start, more.start), std::max(so_far->end, more.end)} : more;
}

/// A union of intervals, kept sorted, with no part empty or touching another.
class IntervalSet {
 public:
  IntervalSet() = default;
  /// Takes intervals in any order.
  explicit IntervalSet(std::vector<Interval> intervals);

  /// Adds an interval that starts no earlier than any before it.
  void append(Interval interval);
  void reserve(std::size_t parts) { parts_.reserve(parts); }

  const std::vector<Interval>& parts() const { return parts_; }
  bool empty() const { return parts_.empty(); }
  /// From its first start to its last end. It is not empty.
  Interval extent() const { return {parts_.front().start, parts_.back().end}; }
  bool touches(Interval window) const { return !touching(window).empty(); }
  bool holds(Nanoseconds time) const { return touches({time, time + 1}); }

  Nanoseconds length() const;
  Nanoseconds length_within(Interval window) const;
  Nanoseconds length_within(const IntervalSet& other) const;

  IntervalSet within(Interval window) const;
  IntervalSet joined(const IntervalSet& other) const;
  IntervalSet without(const IntervalSet& other) const;

 private:
  std::span<const Interval> touching(Interval window) const;

  std::vector<Interval> parts_;
};

/// Gathers a union from intervals in any order. Nested ones, which traces are full of, take no memory.
class IntervalGatherer {
 public:
  void add(Interval interval);
  IntervalSet take() { return IntervalSet(std::move(intervals_)); }

 private:
  std::vector<Interval> intervals_;
};

}  // namespace ampscope
