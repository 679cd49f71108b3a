// How an attempt of a job ended, whatever the input that shows it.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "analyzers/model/cause.hpp"
#include "analyzers/model/frames.hpp"
#include "analyzers/model/rank.hpp"

namespace ampscope {

/// Enough of a collective for a person to find it.
struct CollectiveName {
  CollectiveOp op = CollectiveOp::unknown;
  std::optional<std::int64_t> sequence;
  std::optional<std::int64_t> bytes;
  std::string group;
  std::optional<std::int64_t> elements;
  std::string dtype;
};

/// Where a rank stood when its recording ended, or when it wrote its dump.
struct RankStanding {
  RankNumber rank;
  ProcessState state = ProcessState::finished;
  std::optional<Nanoseconds> still_for;
  std::optional<CollectiveName> last_collective;
  std::vector<std::string> open_ranges;  ///< Outermost first.
  std::optional<std::int64_t> step;      ///< That it was in, or about to begin.
  bool is_inside_step = false;
  Ending ending;
  std::optional<StackCause> stack_cause;
  std::vector<Frame> stack;  ///< Innermost first.
  std::string host;
  std::optional<std::int64_t> pid;
};

struct RanksWithStack {
  std::vector<RankNumber> ranks;
  std::vector<Frame> stack;
};

struct RankFailure {
  enum class Kind {
    own,           ///< An exception, a crash, an exit code or a sudden end.
    from_outside,  ///< All ranks were stopped together.
    left_early,    ///< It ended normally while others still needed it.
    lost_contact,  ///< Its communication failed, and the inputs do not show why.
  };
  Kind kind = Kind::own;
  RankStanding first;
  std::vector<RankNumber> ranks;      ///< That failed alike, with the first. Empty if a log does not say.
  std::vector<RankNumber> followers;  ///< That failed only afterwards.
};

enum class EndState { finished, running, stopped, failed, hung, unknown };
template <>
inline constexpr auto kNames<EndState> = names("finished", "running", "stopped", "failed", "hung", "unknown");

/// What a message says beyond its cause. The advice depends on it.
enum class Detail {
  none,
  link_down,        ///< A port of the host's went down.
  unreachable,      ///< A peer's address could not be connected to.
  data_ran_out,     ///< An iterator ended before the loop did.
  cuda_error,       ///< A kernel failed, by the code's fault or the GPU's.
  not_finite,       ///< The job ended itself over a NaN or its loss scale.
  write_failed,     ///< A file could not be written, and the message does not say why.
  requeued,         ///< The scheduler put the job back into its queue.
  cancelled,        ///< By a person or a script, through the scheduler.
  only_the_kernel,  ///< The input has a kernel's log, and nothing of the job's end.
};

/// A line of a log.
struct Quote {
  std::string file;  ///< Empty if the input has no other log.
  std::string text;
};

// analyzers/memory defines these, and adds them to a JobEnd.
struct GpuShortage;
struct HostShortage;

struct JobEnd {
  EndState state = EndState::unknown;
  std::optional<Cause> cause;  ///< Nothing for a job that finished or still runs.
  Detail detail = Detail::none;
  std::vector<RankNumber> ranks;  ///< Those to blame.
  std::vector<std::string> hosts;
  std::optional<std::int64_t> step;  ///< Of a log, the last that it shows.
  std::vector<Quote> evidence;       ///< The deciding line comes first.
  std::optional<RankFailure> failure;
  std::shared_ptr<const GpuShortage> gpu_shortage;    ///< With Cause::gpu_memory.
  std::shared_ptr<const HostShortage> host_shortage;  ///< With Cause::host_memory.
};

/// An attempt that ended and was followed by another.
struct FailedAttempt {
  int number = 0;
  JobEnd end;
  std::optional<Nanoseconds> stood_still;  ///< Set if a recording shows that it had hung before it ended.
  std::optional<Nanoseconds> time;
  std::int64_t steps = 0;
  std::int64_t lost_steps = 0;  ///< Those after its last checkpoint.
  Nanoseconds kept_time = 0;    ///< Of the others.
  Nanoseconds startup = 0;
  std::optional<Nanoseconds> lost_time;  ///< From that checkpoint to the next attempt's first step.
  Nanoseconds gap = 0;                   ///< From its end to the next attempt's start.
  bool is_partial = false;               ///< Only its last steps were read, so it may have lost more.
  bool is_logged = false;                ///< Only logs show it.
  bool was_not_resumed = false;          ///< The next attempt's log begins at the first step again.

  /// The job was launched again all the same.
  bool ended_well() const { return end.state == EndState::finished; }
};

}  // namespace ampscope
