// What the findings about jobs that stand still or die hold.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "analyzers/endings/job_end.hpp"

namespace ampscope {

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

struct Restarts {
  std::vector<FailedAttempt> attempts;
};

}  // namespace ampscope
