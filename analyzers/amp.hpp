// Skipped and replayed steps, the loss scale's history, and whether they are normal.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "analyzers/run.hpp"

namespace ampscope {

/// From best to worst.
enum class AmpVerdict { healthy, unknown, unstable, collapsed };
template <>
inline constexpr auto kNames<AmpVerdict> = names("healthy", "unknown", "unstable", "collapsed");

enum class OverflowKind {
  search,  ///< The scale coming down from its initial value.
  probe,   ///< The scale had grown, and backed off.
  other,
};
template <>
inline constexpr auto kNames<OverflowKind> = names("search", "probe", "other");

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
  std::optional<int> rank;  ///< Where it arose, if that is known.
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
  AmpVerdict verdict = AmpVerdict::unknown;
  std::string reason;
};

struct AmpResult {
  AmpVerdict verdict = AmpVerdict::unknown;
  std::string reason;
  /// Once a step, not once a rank, and summed over scalers. Nothing when no outcome is known.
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
  std::vector<ScalePoint> scale_history;  ///< Each change.
};

AmpResult analyze_amp(const Run& run);

}  // namespace ampscope
