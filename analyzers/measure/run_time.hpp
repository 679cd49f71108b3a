// Where the whole run's time went. docs/reference/run-time.md has the definitions.
#pragma once

#include <map>
#include <vector>

#include "analyzers/measure/own_time.hpp"
#include "analyzers/measure/step_statistics.hpp"

namespace ampscope {

enum class RunPart {
  startup,
  training,
  rollouts,  ///< Reinforcement learning generates and scores the samples that it trains on.
  thrown_away,
  evaluation,
  checkpoint,
  garbage_collection,
  stalls,
  restarts,
  shutdown
};
template <>
inline constexpr auto kNames<RunPart> =
    names("startup", "training", "rollouts", "thrown_away", "evaluation", "checkpoint", "garbage_collection",
          "stalls", "restarts", "shutdown");

RunPart part_of(Cause cause);

struct AccountedStep {
  std::int64_t number = 0;
  Nanoseconds time = 0;
  bool warm_up = false;
  bool is_slow = false;
  /// Beyond the pace at that point of the run. The rest is about its largest part.
  Nanoseconds excess = 0;
  Cause cause = Cause::unknown;
  std::optional<RankNumber> rank;
  std::optional<Phase> phase;
};

/// What one cause has cost after warm-up.
struct Loss {
  Nanoseconds time = 0;
  std::int64_t steps = 0;  ///< That it made slow.
  std::optional<std::int64_t> worst_step;
  Nanoseconds worst = 0;
  std::map<RankNumber, Nanoseconds> by_rank;  ///< Each one's own time in it.
  TimeBy<Phase> by_phase;
  TimeBy<Cause> by_side;
};

struct Slowdown {
  std::int64_t first_step = 0;
  std::optional<std::int64_t> recovered_at;
  Nanoseconds pace_before = 0;
  Nanoseconds pace = 0;  ///< At its slowest.
  Nanoseconds time = 0;
  std::vector<RankNumber> ranks;  ///< Whose own time has grown.
  Growth growth;
};

struct RunTime {
  TimeBy<RunPart> parts;
  /// Whether the input would show this part. If not, its time is in another, or outside the total.
  std::array<bool, kNames<RunPart>.size()> shown{};
  std::vector<AccountedStep> steps;
  std::map<Cause, Loss> losses;
  std::vector<Slowdown> slowdowns;
  std::optional<OwnTime> usual_step;  ///< Medians over all ranks.

  std::int64_t steps_after_warm_up = 0;
  Nanoseconds steady_time = 0;
  /// All but the start-up, the warm-up and the shutdown. Losses are shares of this.
  Nanoseconds working_time = 0;
};

/// Nothing without steps.
std::optional<RunTime> account_for_run(const Run& run, const StepSummary& summary);

}  // namespace ampscope
