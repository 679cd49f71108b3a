#pragma once

#include <cstdint>
#include <deque>

namespace ampscope::capture {

/// Puts the times of CUPTI's own clock, which is the wall clock, onto the recorder's.
class CuptiClock {
 public:
  struct Reading {
    std::int64_t cupti = 0;
    std::int64_t own = 0;

    std::int64_t offset() const { return own - cupti; }
  };

  /// Call it before converting a buffer, so that its times lie between two readings. False if the wall clock
  /// was set since the last one, which leaves the times between the two in doubt.
  bool add(Reading reading);

  /// With no reading, CUPTI has been given the recorder's clock. 0 stands for no time, and stays so.
  std::int64_t convert(std::uint64_t time) const;

 private:
  std::deque<Reading> readings_;
};

}  // namespace ampscope::capture
