// Why the job ended, and each attempt before its last. This pass alone decides it, for recordings, logs and
// dumps alike. docs/reference/failures.md has the rules.
#pragma once

#include "analyzers/endings/job_end.hpp"
#include "analyzers/measure/run_time.hpp"
#include "analyzers/model/thresholds.hpp"

namespace ampscope {

inline Nanoseconds standstill_limit(std::optional<Nanoseconds> step) {
  return std::max(thresholds::kStandstill, thresholds::kStandstillSteps * step.value_or(0));
}

/// By a signal that is no crash, or by Ctrl-C.
bool was_stopped_from_outside(const Rank& rank);

/// What following the ranks' waits has found. It may be the cause of the end, or only its consequence.
struct Standstill {
  Cause cause = Cause::unknown;
  std::vector<RankNumber> ranks;
  std::optional<std::int64_t> step;
};

struct Endings {
  JobEnd last;
  std::vector<FailedAttempt> earlier;
  std::vector<std::int64_t> resumes;  ///< The steps from which logs show the job going on after a restart.
};

Endings find_endings(const Run& run, std::optional<Nanoseconds> step_time,
                     const std::optional<Standstill>& hang);

/// An attempt that ended well, and all before it, cost this run nothing.
std::vector<FailedAttempt> since_last_success(const std::vector<FailedAttempt>& attempts);

/// Makes the run's time that of all recorded attempts since the last one that ended well.
void add_attempts(RunTime& run_time, const std::vector<FailedAttempt>& earlier);

}  // namespace ampscope
