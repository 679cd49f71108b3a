// The ratio of two configurations' step times, with an interval that allows for correlated steps.
#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "tracer/records/records.hpp"

namespace ampscope {

/// The logarithm of a step time, and how well it is known.
struct Estimate {
  double log_time = 0;
  std::optional<double> variance;  ///< Nothing with too few steps.
  double degrees_of_freedom = 0;
};

/// The median of one run's steps, in their order. Neighbouring steps are alike, so the variance comes
/// from the medians of 5 to 10 consecutive batches, and is widened if those are still correlated.
Estimate estimate_run(const std::vector<Nanoseconds>& steps);

/// The geometric mean of repeated runs. The variance is that between them, and no less than their own.
Estimate combine_runs(const std::vector<Estimate>& runs);

enum class RatioVerdict { baseline, faster, slower, same, inconclusive };
template <>
inline constexpr auto kNames<RatioVerdict> = names("baseline", "faster", "slower", "same", "inconclusive");

/// Runs are the same within this, and faster or slower only wholly beyond it.
inline constexpr double kSameMargin = 0.02;

struct Ratio {
  double value = 1;
  std::optional<std::pair<double, double>> interval;  ///< 95%, by Welch's t.
  RatioVerdict verdict = RatioVerdict::inconclusive;
};

Ratio ratio_of(const Estimate& run, const Estimate& baseline);

}  // namespace ampscope
