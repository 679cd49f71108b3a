#pragma once

#include <limits>

#include "tracer/spool/chunks.hpp"

namespace ampscope::spool {

/// The time that a process's file covers, shared by the readers of its kinds of record.
struct Timeline {
  ClockMap clock;
  /// A running process is read as it stood at this time of its own clock, so that its threads agree.
  std::int64_t cut = std::numeric_limits<std::int64_t>::max();
  /// The latest host event so far, on CLOCK_MONOTONIC.
  std::int64_t latest = 0;

  bool is_live() const { return cut != std::numeric_limits<std::int64_t>::max(); }
};

}  // namespace ampscope::spool
