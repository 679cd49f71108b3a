// What the findings about jobs that stand still or die hold.
#pragma once

#include <optional>
#include <string>
#include <vector>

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

struct Frame {
  std::string file;
  int line = 0;
  std::string function;
  bool is_own = false;  ///< It is in no installed package, nor in Python's library.

  auto operator<=>(const Frame&) const = default;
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

struct RanksInCollective {
  std::vector<RankNumber> ranks;
  CollectiveName collective;
};

/// What every kind of hang has.
struct HangScene {
  std::optional<Nanoseconds> waited;
  std::vector<RankStanding> standings;  ///< Of a few ranks, and first of those that are blamed.
  std::vector<RanksWithStack> stacks;   ///< Likewise.
  std::vector<RankNumber> waiting;      ///< Ranks that only wait in turn.
  std::optional<Pause> pause;           ///< That the blamed ranks are known to be in.
};

struct RanksNeverCame {
  RanksInCollective absent;
  std::optional<RankStanding> first_absent;  ///< Nothing if no input is that rank's.
  bool has_ended = false;                    ///< That rank's process.
  bool may_await_its_gpu = false;            ///< No record shows that its last collective ended.
  HangScene scene;
};

/// Hosts stand behind collectives that they have launched, and no record shows which of those ended.
struct HostsStopped {
  RanksInCollective stopped;  ///< With the last collective that all of them launched.
  bool gpus_are_known_busy = false;
  HangScene scene;
};

struct GpusNeverFinished {
  RanksInCollective stuck;
  std::vector<RankNumber> finished;
  HangScene scene;
};

struct RanksInOtherCollectives {
  RanksInCollective fewest;
  RanksInCollective most;
  HangScene scene;
};

struct CollectiveNeverEnds {
  RanksInCollective waiting;
  std::optional<bool> all_arrived;  ///< Nothing if the group's size is unknown.
  HangScene scene;
};

/// No rank waits in a collective, and none moves.
struct RanksStandStill {
  std::vector<RankNumber> ranks;
  HangScene scene;
};

struct SizeMismatch {
  RanksInCollective first;
  RanksInCollective other;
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
  std::vector<RankNumber> ranks;      ///< That failed alike, with the first.
  std::vector<RankNumber> followers;  ///< That failed only afterwards.
};

/// An attempt that ended and was followed by another.
struct FailedAttempt {
  int number = 0;
  bool ended_well = false;  ///< The job was launched again all the same.
  std::optional<RankFailure> failure;
  std::optional<Nanoseconds> stood_still;  ///< Set if it had hung before it ended.
  Nanoseconds time = 0;
  std::int64_t steps = 0;
  std::int64_t lost_steps = 0;  ///< Those after its last checkpoint.
  Nanoseconds kept_time = 0;    ///< Of the others.
  Nanoseconds startup = 0;
  Nanoseconds lost_time = 0;  ///< From that checkpoint to the next attempt's first step.
  Nanoseconds gap = 0;        ///< From its end to the next attempt's start.
  bool is_partial = false;    ///< Only its last steps were read, so it may have lost more.
};

struct Restarts {
  std::vector<FailedAttempt> attempts;
};

}  // namespace ampscope
