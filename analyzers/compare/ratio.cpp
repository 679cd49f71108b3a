#include "analyzers/compare/ratio.hpp"

#include <algorithm>
#include <cmath>

#include "analyzers/base/statistics.hpp"

namespace ampscope {
namespace {

double sample_variance(const std::vector<double>& values) {
  const double average = mean(values);
  double squares = 0;
  for (const double value : values) squares += (value - average) * (value - average);
  return squares / static_cast<double>(values.size() - 1);
}

double lag_one_correlation(const std::vector<double>& values) {
  const double average = mean(values);
  double products = 0;
  for (std::size_t index = 1; index < values.size(); ++index)
    products += (values[index] - average) * (values[index - 1] - average);
  return share(products, sample_variance(values) * static_cast<double>(values.size() - 1));
}

/// Student's t at 97.5%: a table where the series is poor, and Fisher's expansion beyond it.
double t_quantile(double degrees) {
  constexpr double kTable[] = {12.706, 4.303, 3.182, 2.776, 2.571};
  if (degrees < 5) {
    const double at = std::max(degrees, 1.0);
    const auto below = static_cast<std::size_t>(at);
    return std::lerp(kTable[below - 1], kTable[below], at - std::floor(at));
  }
  return 1.959964 + 2.372272 / degrees + 2.822499 / std::pow(degrees, 2) + 2.555850 / std::pow(degrees, 3);
}

double log_median(std::vector<Nanoseconds> times) {
  return std::log(static_cast<double>(std::max<Nanoseconds>(1, *median(std::move(times)))));
}

}  // namespace

Estimate estimate_run(const std::vector<Nanoseconds>& steps) {
  constexpr std::size_t kFewestBatches = 5;
  Estimate estimate{log_median(steps)};
  if (steps.size() < kFewestBatches) return estimate;

  const std::size_t batches = std::clamp<std::size_t>(steps.size() / 10, kFewestBatches, 10);
  const auto boundary = [&](std::size_t batch) {
    return steps.begin() + static_cast<std::ptrdiff_t>(batch * steps.size() / batches);
  };
  std::vector<double> medians;
  medians.reserve(batches);
  for (std::size_t batch = 0; batch < batches; ++batch)
    medians.push_back(log_median({boundary(batch), boundary(batch + 1)}));
  const double correlation = std::clamp(lag_one_correlation(medians), 0.0, 0.7);
  estimate.variance =
      sample_variance(medians) / static_cast<double>(batches) * (1 + correlation) / (1 - correlation);
  estimate.degrees_of_freedom = static_cast<double>(batches - 1);
  return estimate;
}

Estimate combine_runs(const std::vector<Estimate>& runs) {
  if (runs.size() == 1) return runs.front();
  const auto count = static_cast<double>(runs.size());
  std::vector<double> times;
  double within = 0;
  for (const Estimate& run : runs) {
    times.push_back(run.log_time);
    within += run.variance.value_or(0) / count;
  }
  return {mean(times), std::max(sample_variance(times), within) / count, count - 1};
}

Ratio ratio_of(const Estimate& run, const Estimate& baseline) {
  Ratio ratio{std::exp(run.log_time - baseline.log_time)};
  if (!run.variance || !baseline.variance) return ratio;
  const double variance = *run.variance + *baseline.variance;
  const double degrees =
      share(variance * variance, std::pow(*run.variance, 2) / run.degrees_of_freedom +
                                     std::pow(*baseline.variance, 2) / baseline.degrees_of_freedom);
  const double factor = std::exp(t_quantile(degrees) * std::sqrt(variance));
  const auto [low, high] = ratio.interval.emplace(ratio.value / factor, ratio.value * factor);
  if (low > 1 + kSameMargin) ratio.verdict = RatioVerdict::slower;
  if (high < 1 - kSameMargin) ratio.verdict = RatioVerdict::faster;
  if (low >= 1 - kSameMargin && high <= 1 + kSameMargin) ratio.verdict = RatioVerdict::same;
  return ratio;
}

}  // namespace ampscope
