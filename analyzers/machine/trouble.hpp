// Whether a rank's machine is why the rank lost time, or why the job failed.
//
// A machine is to blame only for what it did differently from its own past or, failing that, from its peers',
// and only if that difference is large enough to account for the loss.
#pragma once

#include "analyzers/endings/job_end.hpp"
#include "analyzers/machine/condition.hpp"

namespace ampscope {

enum class ThrottleReason { heat, hardware, setting, power_limit };

struct MachineTrouble {
  std::optional<Cause> cause;  ///< Nothing if the machine was sampled, and was like the others.
  RankNumber rank;
  std::string host;
  MachineCondition own;
  MachineCondition usual;
  bool usual_is_its_past = false;
  ThrottleReason reason = ThrottleReason::heat;
  std::optional<MachineSample> fault;  ///< The sample with the error that ended the job.
};

/// Time that one rank lost.
struct RankLoss {
  const Rank* rank = nullptr;
  std::function<bool(const Step&)> is_affected;
  std::function<bool(const Step&)> is_usual;  ///< Null if the rank has no steps without the loss.
  Nanoseconds time = 0;
  std::optional<Cause> side;  ///< `host`, `device` or `communication`, if the trace shows it.
};

/// Nothing if the samples do not tell either way.
std::optional<MachineTrouble> machine_behind(const Run& run, const RankLoss& loss);

/// A GPU's hardware error or a port that went down, after which its rank made no more progress.
std::optional<MachineTrouble> failed_hardware(const Run& run);

/// Gives that as the cause of a failure whose own message tells of no other.
void blame_failed_hardware(const Run& run, JobEnd& end);

}  // namespace ampscope
