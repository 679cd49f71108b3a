#include "tracer/capture/library/cupti_clock.hpp"

#include <algorithm>
#include <cstdlib>

namespace ampscope::capture {
namespace {

/// Over an hour's worth, for a buffer that a long kernel has held back.
constexpr std::size_t kMostReadings = 8192;

/// The two clocks' rates differ by far less than 1%.
bool was_set_between(CuptiClock::Reading earlier, CuptiClock::Reading later) {
  constexpr std::int64_t kNoiseNs = 1'000'000;
  return std::abs(later.offset() - earlier.offset()) > kNoiseNs + (later.own - earlier.own) / 100;
}

}  // namespace

bool CuptiClock::add(Reading reading) {
  const bool is_steady = readings_.empty() || !was_set_between(readings_.back(), reading);
  // After a step back, the same times come again.
  while (!readings_.empty() && readings_.back().cupti >= reading.cupti) readings_.pop_back();
  readings_.push_back(reading);
  if (readings_.size() > kMostReadings) readings_.pop_front();
  return is_steady;
}

std::int64_t CuptiClock::convert(std::uint64_t cupti_time) const {
  const auto time = static_cast<std::int64_t>(cupti_time);
  if (time == 0 || readings_.empty()) return time;
  const auto later = std::ranges::lower_bound(readings_, time, {}, &Reading::cupti);
  if (later == readings_.end()) return time + readings_.back().offset();
  if (later == readings_.begin()) return time + later->offset();
  const Reading earlier = *std::prev(later);
  if (was_set_between(earlier, *later)) {
    return time + (time - earlier.cupti < later->cupti - time ? earlier.offset() : later->offset());
  }
  const double share =
      static_cast<double>(time - earlier.cupti) / static_cast<double>(later->cupti - earlier.cupti);
  return time + earlier.offset() +
         static_cast<std::int64_t>(share * static_cast<double>(later->offset() - earlier.offset()));
}

}  // namespace ampscope::capture
