#include "analyzers/compare/ratio.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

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

constexpr std::size_t kFewestBatches = 5;

/// Cuts steps into 5 to 10 consecutive batches, and measures each from its first step to its end.
std::vector<double> by_batch(std::size_t steps, auto measure) {
  const std::size_t batches = std::clamp<std::size_t>(steps / 10, kFewestBatches, 10);
  std::vector<double> values(batches);
  for (std::size_t batch = 0; batch < batches; ++batch) {
    values[batch] = measure(static_cast<std::ptrdiff_t>(batch * steps / batches),
                            static_cast<std::ptrdiff_t>((batch + 1) * steps / batches));
  }
  return values;
}

Estimate from_batches(double log_time, const std::vector<double>& batches) {
  const auto count = static_cast<double>(batches.size());
  const double correlation = std::clamp(lag_one_correlation(batches), 0.0, 0.7);
  return {log_time, sample_variance(batches) / count * (1 + correlation) / (1 - correlation), count - 1};
}

Ratio with_interval(double log_ratio, double radius) {
  Ratio ratio{std::exp(log_ratio)};
  const auto [low, high] = ratio.interval.emplace(std::exp(log_ratio - radius), std::exp(log_ratio + radius));
  if (low > 1 + kSameMargin) ratio.verdict = RatioVerdict::slower;
  if (high < 1 - kSameMargin) ratio.verdict = RatioVerdict::faster;
  if (low >= 1 - kSameMargin && high <= 1 + kSameMargin) ratio.verdict = RatioVerdict::same;
  return ratio;
}

/// How much likelier normal values are with some other mean than with one that lies `distance` of their
/// standard deviations from their own. Whatever their variance, this is a martingale under the true mean, so
/// by Ville's inequality it ever passes 1 / risk with a chance of at most risk. The other means are a mixture
/// of effects of about one deviation, and of far larger ones, which three rounds can then decide.
double evidence_against(double distance, double count) {
  double evidence = 0;
  for (const auto& [weight, precision] : {std::pair(0.7, 1.0), {0.2, 0.03}, {0.1, 0.0003}}) {
    const double part = precision / (count + precision);
    const double square = distance * distance;
    evidence += weight * std::sqrt(part) * std::pow((1 + square) / (1 + part * square), count / 2);
  }
  return evidence;
}

}  // namespace

Estimate estimate_run(const std::vector<Nanoseconds>& steps) {
  if (steps.size() < kFewestBatches) return {log_median(steps)};
  return from_batches(log_median(steps), by_batch(steps.size(), [&steps](auto first, auto end) {
                        return log_median({steps.begin() + first, steps.begin() + end});
                      }));
}

std::optional<Estimate> estimate_cost(const Ledger& ledger) {
  const auto sum = [&steps = ledger.steps](std::ptrdiff_t first, std::ptrdiff_t end) {
    return std::accumulate(steps.begin() + first, steps.begin() + end, Ledger::Entry{},
                           [](auto so_far, auto step) {
                             return Ledger::Entry{so_far.time + step.time, so_far.units + step.units};
                           });
  };
  const Ledger::Entry all = sum(0, std::ssize(ledger.steps));
  const double time = std::accumulate(ledger.scheduled.begin(), ledger.scheduled.end(), all.time);
  if (!(all.units > 0 && time > 0)) return std::nullopt;
  const double log_cost = std::log(time / all.units);
  if (ledger.steps.size() < kFewestBatches) return Estimate{log_cost};

  // To first order, a ratio errs by the mean of what its batches take beyond their units' share of the time.
  const auto steps = static_cast<double>(ledger.steps.size());
  Estimate estimate = from_batches(log_cost, by_batch(ledger.steps.size(), [&](auto first, auto end) {
                                     const Ledger::Entry batch = sum(first, end);
                                     const double beyond = batch.time - batch.units * all.time / all.units;
                                     return beyond / static_cast<double>(end - first) * steps / time;
                                   }));
  if (ledger.scheduled.size() > 1)
    *estimate.variance +=
        static_cast<double>(ledger.scheduled.size()) * sample_variance(ledger.scheduled) / (time * time);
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
  const double log_ratio = run.log_time - baseline.log_time;
  if (!run.variance || !baseline.variance) return {std::exp(log_ratio)};
  const double variance = *run.variance + *baseline.variance;
  const double degrees =
      share(variance * variance, std::pow(*run.variance, 2) / run.degrees_of_freedom +
                                     std::pow(*baseline.variance, 2) / baseline.degrees_of_freedom);
  return with_interval(log_ratio, t_quantile(degrees) * std::sqrt(variance));
}

Ratio sequential_ratio(const std::vector<double>& log_ratios, double risk) {
  const auto count = static_cast<double>(log_ratios.size());
  double near = 0;
  double far = 1000;
  if (log_ratios.size() < 3 || evidence_against(far, std::min(count, 30.0)) < 1 / risk)
    return {std::exp(mean(log_ratios))};
  for (int halving = 0; halving < 40; ++halving) {
    const double middle = std::midpoint(near, far);
    (evidence_against(middle, count) < 1 / risk ? near : far) = middle;
  }
  // A factor of a million says as little as any wider one, which might overflow.
  constexpr double kWidest = 13.8;
  const double deviation = std::sqrt(sample_variance(log_ratios) * (count - 1) / count);
  return with_interval(mean(log_ratios), std::min(kWidest, far * deviation));
}

}  // namespace ampscope
