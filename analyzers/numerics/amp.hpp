// Skipped and replayed steps, the loss scale's history, and whether they are normal.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "analyzers/model/run.hpp"

namespace ampscope {

/// From best to worst.
enum class AmpVerdict { healthy, unknown, unstable, collapsed };
template <>
inline constexpr auto kNames<AmpVerdict> = names("healthy", "unknown", "unstable", "collapsed");

/// Why a scaler has its verdict.
struct AmpReason {
  enum class Kind {
    nothing_shown,  ///< The input has no updates at all.
    outcomes_unknown,
    poisoned,            ///< Non-finite gradients were applied at `step`.
    loss_not_finite,     ///< Since `step`.
    applied_not_finite,  ///< The loss or the norm, in `count` steps from `step` on, and then no more.
    scale_below_one,     ///< It is `scale`.
    scale_at_its_floor,  ///< At `scale`, and every attempt since `step` overflowed.
    ends_in_streak,      ///< Of `count` overflows since `step`.
    ends_in_search,      ///< After `count` overflows.
    scale_fell_to_one,   ///< Or lower, to `scale`.
    long_streak,         ///< Of `count` overflows.
    frequent_overflows,  ///< `count` in `steps` that neither search nor growth explains.
    no_overflow,         ///< In `steps`.
    all_finite,          ///< With no scaler, the loss in `steps`.
    values_not_seen,     ///< With no scaler, `steps` were applied whatever they held.
    loss_not_seen,       ///< The hook could read no loss in `steps`.
    too_few_steps,       ///< `count` of `steps` were skipped, and the scale is unknown.
    routine_overflows,   ///< `count` of them.
    // Only from logs:
    died_of_nan,  ///< At `step` on `rank`, where the log says so.
    scaler_gave_up,
    loss_is_zero,              ///< Since `step`.
    logged_steps_all_skipped,  ///< Since `step`.
    loss_falls,                ///< Over `count` lines that do not show their outcome.
    only_losses,
    only_counters,
  };
  Kind kind = Kind::nothing_shown;
  std::int64_t count = 0;
  std::int64_t steps = 0;
  std::optional<std::int64_t> step;
  std::optional<double> scale;
  std::int64_t in_search = 0;  ///< Of the routine ones.
  std::int64_t from_probing = 0;
  std::optional<int> scaler;  ///< Set in a run's reason, if it has several.
  std::optional<RankNumber> rank;
};

enum class OverflowKind {
  search,  ///< The scale coming down from its initial value.
  probe,   ///< The scale had grown, and backed off.
  other,
};
template <>
inline constexpr auto kNames<OverflowKind> = names("search", "probe", "other");

enum class OverflowCause {
  unknown,
  scale,  ///< The scale was merely too high.
  fault,  ///< No scale cures it.
};
template <>
inline constexpr auto kNames<OverflowCause> = names("unknown", "scale", "fault");

struct OverflowEvent {
  std::optional<std::int64_t> step;
  int attempt = 0;
  int scaler = 0;
  std::int64_t count = 1;  ///< A log line may stand for several.
  Outcome outcome = Outcome::skipped;
  OverflowKind kind = OverflowKind::other;
  std::optional<double> scale;
  std::optional<double> next_scale;
  std::optional<bool> loss_finite;
  std::optional<RankNumber> rank;  ///< Where it arose, if that is known.
  OverflowCause cause = OverflowCause::unknown;
  std::optional<Origin> origin;   ///< On `rank`.
  std::vector<Magnitude> before;  ///< Nearest first.
  std::vector<RankNumber> ranks;  ///< All that made a non-finite value of their own.
};

struct OptimizerSkips {
  std::string name;
  int scaler = 0;
  std::int64_t skipped = 0;
};

struct ScalePoint {
  int scaler = 0;
  std::optional<std::int64_t> step;
  double scale = 0;  ///< In force after that step.
};

struct ScalerResult {
  int scaler = 0;
  std::optional<std::int64_t> applied;  ///< A log of overflows alone does not tell.
  std::int64_t skipped = 0;
  std::int64_t replays = 0;
  std::int64_t unknown = 0;
  std::optional<double> initial_scale;
  std::optional<double> min_scale;
  std::optional<double> final_scale;
  /// The overflows in a row that end the run, and the step at which they began.
  std::int64_t last_streak = 0;
  std::optional<std::int64_t> last_streak_step;
  std::optional<std::int64_t> poisoned_step;  ///< Where non-finite values reached the weights.
  AmpVerdict verdict = AmpVerdict::unknown;
  AmpReason reason;
};

struct AmpResult {
  AmpVerdict verdict = AmpVerdict::unknown;
  AmpReason reason;
  /// Once a step, however many ranks and optimizers it has. Nothing when no outcome is known.
  std::optional<std::int64_t> applied;
  std::optional<std::int64_t> skipped;
  std::optional<std::int64_t> replays;
  std::int64_t unknown = 0;
  std::optional<double> initial_scale;
  std::optional<double> min_scale;
  std::optional<double> final_scale;
  std::optional<Nanoseconds> skipped_time;
  std::optional<Nanoseconds> replay_time;
  std::optional<double> lost_share;  ///< Of the time of all steps.
  std::vector<ScalerResult> scalers;
  std::vector<OverflowEvent> overflows;

  std::vector<OptimizerSkips> optimizer_skips;
  std::vector<ScalePoint> scale_history;  ///< Each change.
};

AmpResult analyze_amp(const Run& run);

}  // namespace ampscope
