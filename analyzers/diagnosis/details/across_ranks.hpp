// What the findings about ranks that wait for each other hold.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "analyzers/model/rank.hpp"

namespace ampscope {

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
