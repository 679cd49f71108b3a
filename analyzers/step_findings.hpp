#pragma once

#include "analyzers/report.hpp"

namespace ampscope {

/// Why communication is exposed, and what would hide it.
void add_overlap_findings(const Report& report, Findings& findings);

/// Why devices stand idle: input, a launch-bound host, synchronisation. Also slowdown under overlap.
void add_idle_findings(const Report& report, Findings& findings);

/// Every run could be a little faster. Only a large loss is an alarm.
inline Severity severity_of(Nanoseconds cost, Nanoseconds step) {
  constexpr Nanoseconds kNoticeable = 5'000'000;
  return cost >= step / 5 && cost >= kNoticeable ? Severity::warning : Severity::info;
}

/// Under 3% of a step is not worth the reader's time.
inline bool is_worth_telling(Nanoseconds cost, Nanoseconds step) { return cost > 0 && cost >= step / 33; }

}  // namespace ampscope
