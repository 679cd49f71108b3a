#include "tracer/capture/library/clock.hpp"

namespace ampscope::capture {
namespace {

template <typename Read>
spool::ClockPoint pair_with_monotonic(Read read) {
  const auto [time, monotonic] = tightest_pair(read, [] { return spool::read_clock(CLOCK_MONOTONIC); });
  return {time, monotonic};
}

}  // namespace

Clock::Clock() {
#ifdef __x86_64__
  // The kernel uses the counter only when it is steady and the same on every core.
  if (spool::read_small_file("/sys/devices/system/clocksource/clocksource0/current_clocksource") != "tsc\n") {
    return;
  }
  constexpr std::int64_t kCalibrationNs = 300'000;
  const spool::ClockPoint first = pair_with_monotonic(ticks);
  spool::ClockPoint last = first;
  while (last.monotonic - first.monotonic < kCalibrationNs) last = pair_with_monotonic(ticks);
  base_ticks_ = last.time;
  base_ns_ = last.monotonic;
  ns_per_tick_ = ((last.monotonic - first.monotonic) << kFractionBits) / (last.time - first.time);
#endif
}

spool::ClockPoint Clock::point() const {
  if (ns_per_tick_ > 0) return pair_with_monotonic([this] { return now(); });
  const std::int64_t time = now();
  return {time, time};
}

}  // namespace ampscope::capture
