// What the findings about ranks that wait for each other hold.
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
};

/// Where a rank stood when its recording ended.
struct RankStanding {
  RankNumber rank;
  ProcessState state = ProcessState::finished;
  Nanoseconds still_for = 0;
  std::optional<CollectiveName> last_collective;
  std::vector<std::string> open_ranges;  ///< Outermost first.
};

struct RanksInCollective {
  std::vector<RankNumber> ranks;
  CollectiveName collective;
};

/// The three kinds of hang. Each has the standings of a few ranks, and first of those that it blames.
struct RanksNeverCame {
  RanksInCollective absent;
  Nanoseconds waited = 0;
  RankStanding first_absent;
  bool has_ended = false;  ///< That rank's process.
  std::string host;
  std::optional<std::int64_t> pid;
  std::vector<RankStanding> standings;
};

struct RanksInOtherCollectives {
  RanksInCollective fewest;
  RanksInCollective most;
  Nanoseconds waited = 0;
  std::vector<RankStanding> standings;
};

struct CollectiveNeverEnds {
  RanksInCollective waiting;
  Nanoseconds waited = 0;
  std::optional<bool> all_arrived;  ///< Nothing if the group's size is unknown.
  std::vector<RankStanding> standings;
};

struct SizeMismatch {
  RanksInCollective first;
  RanksInCollective other;
};

struct Straggler {
  std::string host;
  std::int64_t late_steps = 0;
  std::int64_t steps = 0;
  bool too_few_steps = false;  ///< To tell a habit from chance.
  RankNumber usual_rank;
  /// Means a step. The phase is the finding's.
  Nanoseconds phase_time = 0;
  Nanoseconds usual_phase_time = 0;
  Nanoseconds exposed = 0;
  Nanoseconds usual_exposed = 0;
  Nanoseconds cause_time = 0;  ///< Its idle time or its compute, by the finding's cause.
  Nanoseconds usual_cause_time = 0;
  double expert_load = 0;  ///< Against the usual rank's.
  std::int64_t arrived_last = 0;
  std::int64_t matched = 0;
};

struct UnevenExperts {
  double imbalance = 0;
};

struct BubbleShares {
  double measured = 0;
  double ideal = 0;
};

struct UnbalancedStages {
  Nanoseconds work = 0;
  Nanoseconds mean_work = 0;
  BubbleShares bubble;
};

struct PipelineBubble {
  int stages = 0;
  int chunks = 0;
  double share_of_step = 0;
  BubbleShares bubble;
};

}  // namespace ampscope
