#pragma once

#include <cstdint>
#include <limits>
#include <utility>

#include "tracer/spool/format.hpp"
#include "tracer/spool/system.hpp"

namespace ampscope::capture {

/// What two clocks say at one moment: the tightest of several tries, since any one may be interrupted.
template <typename First, typename Second>
std::pair<std::int64_t, std::int64_t> tightest_pair(First read_first, Second read_second) {
  std::pair<std::int64_t, std::int64_t> best;
  std::int64_t narrowest = std::numeric_limits<std::int64_t>::max();
  for (int attempt = 0; attempt < 8; ++attempt) {
    const std::int64_t before = read_first();
    const std::int64_t second = read_second();
    const std::int64_t width = read_first() - before;
    if (width >= narrowest) continue;
    narrowest = width;
    best = {before + width / 2, second};
  }
  return best;
}

/// The one clock of NVTX, CUPTI and NCCL records. It scales the CPU's time-stamp counter, which is three
/// times cheaper to read than clock_gettime, to roughly CLOCK_MONOTONIC. The reader removes the drift.
class Clock {
 public:
  Clock();

  std::int64_t now() const {
#ifdef __x86_64__
    if (ns_per_tick_ > 0) {
      return base_ns_ +
             static_cast<std::int64_t>(__int128_t{ticks() - base_ticks_} * ns_per_tick_ >> kFractionBits);
    }
#endif
    return spool::read_clock(CLOCK_MONOTONIC);
  }

  spool::ClockPoint point() const;

 private:
#ifdef __x86_64__
  static std::int64_t ticks() { return static_cast<std::int64_t>(__builtin_ia32_rdtsc()); }
#endif

  static constexpr int kFractionBits = 24;
  std::int64_t ns_per_tick_ = 0;  ///< In fixed point. 0 where the counter cannot be trusted.
  std::int64_t base_ticks_ = 0;
  std::int64_t base_ns_ = 0;
};

}  // namespace ampscope::capture
