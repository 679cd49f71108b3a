// Which rank failed first, and the attempts that came before the last.
#pragma once

#include "analyzers/diagnosis/details/stopped.hpp"
#include "analyzers/measure/run_time.hpp"

namespace ampscope {

/// A job stands still once it has not moved for 3 s and for 10 usual steps.
inline Nanoseconds standstill_limit(std::optional<Nanoseconds> step) {
  return std::max<Nanoseconds>(3'000'000'000, 10 * step.value_or(0));
}

/// How long a live job must stand still to count as hung, given the longest step that it has come out of.
inline Nanoseconds default_hang_after(Nanoseconds longest_step) {
  return std::max<Nanoseconds>(60'000'000'000, 3 * longest_step);
}

/// By a signal that is no crash, or by Ctrl-C.
bool was_stopped_from_outside(const Rank& rank);

std::vector<FailedAttempt> failed_attempts(const Run& run);

/// Makes the run's time that of all attempts since the last one that ended well.
void add_attempts(RunTime& run_time, const std::vector<FailedAttempt>& earlier);

}  // namespace ampscope
