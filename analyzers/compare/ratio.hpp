// The ratio of two configurations' times, with an interval that allows for correlated steps.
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

/// The steps after warm-up, in their order, with the useful work of each.
struct Ledger {
  struct Entry {
    double time = 0;
    double units = 0;
  };
  std::vector<Entry> steps;
  /// Pauses that come by schedule, which are not in the steps' times. Only their length is a matter of
  /// chance.
  std::vector<double> scheduled;
};

/// All the time over all the units, with a variance from batches of steps as above. Nothing without units.
std::optional<Estimate> estimate_cost(const Ledger& ledger);

/// The geometric mean of repeated runs. The variance is that between them, and no less than their own.
Estimate combine_runs(const std::vector<Estimate>& runs);

enum class RatioVerdict { baseline, faster, slower, same, inconclusive };
template <>
inline constexpr auto kNames<RatioVerdict> = names("baseline", "faster", "slower", "same", "inconclusive");

/// Runs are the same within this, and faster or slower only wholly beyond it.
inline constexpr double kSameMargin = 0.02;

struct Ratio {
  double value = 1;
  std::optional<std::pair<double, double>> interval;  ///< 95%.
  RatioVerdict verdict = RatioVerdict::inconclusive;
};

Ratio ratio_of(const Estimate& run, const Estimate& baseline);

/// From the logarithms of the ratio in each round. The interval is a confidence sequence: the chance that it
/// ever misses the truth, however many rounds are added and looked at, is at most `risk`.
Ratio sequential_ratio(const std::vector<double>& log_ratios, double risk);

}  // namespace ampscope
