#include "analyzers/base/intervals.hpp"

#include <algorithm>
#include <iterator>

#include "analyzers/base/sorting.hpp"

namespace ampscope {

namespace {

/// The first part for which `is_before` fails. The search doubles its reach, so a near part is found at once.
template <typename IsBefore>
std::span<const Interval>::iterator gallop(std::span<const Interval> parts, IsBefore is_before) {
  std::size_t reach = 1;
  for (; reach < parts.size() && is_before(parts[reach - 1]); reach *= 2) parts = parts.subspan(reach);
  return std::ranges::partition_point(parts.first(std::min(reach, parts.size())), is_before);
}

std::span<const Interval> starting_before(std::span<const Interval> parts, Nanoseconds time) {
  if (parts.empty() || parts.front().start >= time) return {};
  return {parts.begin(), gallop(parts, [time](Interval part) { return part.start < time; })};
}

/// Drops the parts that have ended by the window's start, and gives those that touch the window.
std::span<const Interval> advance_to(std::span<const Interval>& parts, Interval window) {
  const auto has_ended = [window](Interval part) { return part.end <= window.start; };
  if (!parts.empty() && has_ended(parts.front())) parts = {gallop(parts, has_ended), parts.end()};
  return starting_before(parts, window.end);
}

}  // namespace

IntervalSet::IntervalSet(std::vector<Interval> intervals) : parts_(std::move(intervals)) {
  sort_by_merging_runs(parts_, [](Interval each) { return each.start; });
  std::size_t kept = 0;
  for (const Interval each : parts_) {
    if (each.end <= each.start) continue;
    if (kept > 0 && each.start <= parts_[kept - 1].end) {
      parts_[kept - 1].end = std::max(parts_[kept - 1].end, each.end);
    } else {
      parts_[kept++] = each;
    }
  }
  parts_.resize(kept);
  if (kept < parts_.capacity() / 2) parts_.shrink_to_fit();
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
  const std::span<const Interval> rest{std::ranges::upper_bound(parts_, window.start, {}, &Interval::end),
                                       parts_.end()};
  return starting_before(rest, window.end);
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
  std::span<const Interval> rest = parts_;
  for (const Interval window : other.parts_) {
    for (const Interval part : advance_to(rest, window)) total += part.clipped_to(window).length();
  }
  return total;
}

IntervalSet IntervalSet::within(Interval window) const {
  IntervalSet result;
  const std::span<const Interval> parts = touching(window);
  result.reserve(parts.size());
  for (const Interval part : parts) result.parts_.push_back(part.clipped_to(window));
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
  if (other.empty()) return *this;
  IntervalSet result;
  result.reserve(parts_.size());
  std::span<const Interval> holes = other.parts_;
  for (const Interval part : parts_) {
    Nanoseconds from = part.start;
    for (const Interval hole : advance_to(holes, part)) {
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
