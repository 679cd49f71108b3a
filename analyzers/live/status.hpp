// A running job as `ampscope watch` follows it: its current state, and what has changed.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "analyzers/diagnosis/report.hpp"

namespace ampscope {

enum class RankState {
  starting,
  training,
  checkpoint,
  evaluation,
  rollouts,
  compiling,
  still,
  finished,
  failed,
  killed,
  unknown  ///< Its recording has stopped, or is damaged.
};
template <>
inline constexpr auto kNames<RankState> =
    names("starting", "training", "checkpoint", "evaluation", "rollouts", "compiling", "still", "finished",
          "failed", "killed", "unknown");

/// Of the recent steps.
struct Progress {
  std::optional<std::int64_t> step;      ///< The last that any rank has ended.
  std::optional<Nanoseconds> step_time;  ///< The median of the last ten.
  std::optional<Split> split;
  std::int64_t split_steps = 0;
  std::optional<double> loss;
  std::optional<double> gradient_norm;
  std::optional<double> loss_scale;
  std::optional<std::int64_t> skipped;
  std::optional<double> tokens_per_second;
  Nanoseconds still_for = 0;  ///< Since any running rank last moved.
  std::vector<Nanoseconds> step_times;
};

struct RanksInState {
  RankState state = RankState::training;
  std::vector<RankNumber> ranks;
};

struct SeenFinding : Finding {
  JobSettings job;
  std::optional<std::int64_t> seen_at;  ///< The job's step when it arose.
  bool holds = true;
};

struct JobEnded {};
using LiveChange = std::variant<Progress, RanksInState, SeenFinding, QualityNote, JobEnded>;

class JobStatus {
 public:
  /// Takes the report of the recent steps, and returns what is new besides the progress.
  std::vector<LiveChange> update(const Report& report, bool is_live, bool is_last);

  bool is_running = true;
  Progress progress;
  std::vector<RanksInState> states;
  std::vector<SeenFinding> findings;  ///< The latest last.
  std::vector<RanksWithStack> stacks;
  std::vector<QualityNote> troubles;  ///< Of the recording itself.

 private:
  void update_ranks(const Report& report, std::vector<LiveChange>& changes);
  void update_troubles(const Report& report, std::vector<LiveChange>& changes);
  void update_findings(const Report& report, bool has_settled, std::vector<LiveChange>& changes);

  std::map<RankNumber, RankState> known_states_;
};

}  // namespace ampscope
