#include "analyzers/base/intervals.hpp"

#include <algorithm>
#include <iterator>

namespace ampscope {

IntervalSet::IntervalSet(std::vector<Interval> intervals) {
  if (!std::ranges::is_sorted(intervals, {}, &Interval::start))
    std::ranges::sort(intervals, {}, &Interval::start);
  for (const Interval interval : intervals) append(interval);
}

void IntervalSet::append(Interval interval) {
  if (interval.end <= interval.start) return;
  if (!parts_.empty() && interval.start <= parts_.back().end) {
    parts_.back().end = std::max(parts_.back().end, interval.end);
  } else {
    parts_.push_back(interval);
  }
}

std::span<const Interval> IntervalSet::touching(Interval window) const {
  if (window.end <= window.start) return {};
  const auto first = std::ranges::upper_bound(parts_, window.start, {}, &Interval::end);
  return {first, std::ranges::lower_bound(first, parts_.end(), window.end, {}, &Interval::start)};
}

Nanoseconds IntervalSet::length() const {
  Nanoseconds total = 0;
  for (const Interval part : parts_) total += part.length();
  return total;
}

Nanoseconds IntervalSet::length_within(Interval window) const {
  Nanoseconds total = 0;
  for (const Interval part : touching(window)) total += part.clipped_to(window).length();
  return total;
}

Nanoseconds IntervalSet::length_within(const IntervalSet& other) const {
  Nanoseconds total = 0;
  for (const Interval window : other.parts_) total += length_within(window);
  return total;
}

IntervalSet IntervalSet::within(Interval window) const {
  IntervalSet result;
  for (const Interval part : touching(window)) result.append(part.clipped_to(window));
  return result;
}

IntervalSet IntervalSet::joined(const IntervalSet& other) const {
  std::vector<Interval> merged;
  merged.reserve(parts_.size() + other.parts_.size());
  std::ranges::merge(parts_, other.parts_, std::back_inserter(merged), {}, &Interval::start,
                     &Interval::start);
  return IntervalSet(std::move(merged));
}

IntervalSet IntervalSet::without(const IntervalSet& other) const {
  IntervalSet result;
  for (const Interval part : parts_) {
    Nanoseconds from = part.start;
    for (const Interval hole : other.touching(part)) {
      result.append({from, hole.start});
      from = hole.end;
    }
    result.append({from, part.end});
  }
  return result;
}

void IntervalGatherer::add(Interval interval) {
  while (!intervals_.empty() && interval.start <= intervals_.back().end &&
         intervals_.back().start <= interval.end) {
    interval = {std::min(interval.start, intervals_.back().start),
                std::max(interval.end, intervals_.back().end)};
    intervals_.pop_back();
  }
  intervals_.push_back(interval);
}

}  // namespace ampscope
