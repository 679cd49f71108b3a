#include "analyzers/measure/batch_cost.hpp"

#include <algorithm>
#include <cmath>

#include "analyzers/base/statistics.hpp"

namespace ampscope {
namespace {

std::optional<double> logged_size(const Usage& usage) { return usage.tokens ? usage.tokens : usage.samples; }

/// A log has only the whole step's time, which may drift for other reasons. So the cost of a larger batch is
/// read where the size changes, and is at most in proportion.
double logged_slope(const Rank& rank) {
  std::vector<double> slopes;
  double size_before = 0;
  double time_before = 0;
  for (std::size_t step = 0; step < rank.usage.size(); ++step) {
    const double size = logged_size(rank.usage[step]).value_or(0);
    if (size <= 0 || !rank.steps[step].steady) continue;
    const auto time = static_cast<double>(rank.steps[step].time.length() - rank.pauses.in_step(step).total());
    if (size_before > 0 && std::abs(size - size_before) > size_before / 100)
      slopes.push_back(
          std::max(0.0, std::min((time - time_before) / (size - size_before), time_before / size_before)));
    size_before = size;
    time_before = time;
  }
  return median(std::move(slopes)).value_or(0);
}

}  // namespace

BatchCost::BatchCost(const Run& run) {
  if (!run.ranks.empty() && run.ranks.front().step_source == StepSource::log) {
    const Rank& rank = run.ranks.front();
    std::vector<double> sizes;
    for (const Usage& usage : rank.usage) {
      if (const auto size = logged_size(usage)) sizes.push_back(*size);
    }
    slope_ = logged_slope(rank);
    if (!sizes.empty()) mean_sizes_[rank.number] = mean(sizes);
    return;
  }
  has_elements_ = std::ranges::any_of(run.ranks, [](const Rank& rank) {
    return std::ranges::any_of(rank.usage, [](const Usage& usage) { return usage.elements.has_value(); });
  });
  double size_squares = 0;
  double time_squares = 0;
  double products = 0;
  std::size_t count = 0;
  for (const Rank& rank : run.ranks) {
    std::vector<double> sizes;
    std::vector<double> times;
    for (std::size_t step = 0; step < rank.usage.size(); ++step) {
      const auto size = size_of(rank, step);
      const auto split = rank.split_of(step);
      const TimeBy<Pause> pauses = rank.pauses.in_step(step);
      if (!size || !split || !rank.steps[step].steady ||
          pauses[Pause::evaluation] + pauses[Pause::rollouts] > 0)
        continue;
      sizes.push_back(*size);
      times.push_back(static_cast<double>(split->compute));
    }
    if (sizes.empty() || std::ranges::max(sizes) <= 1.05 * std::ranges::min(sizes)) continue;
    const double mean_size = mean_sizes_[rank.number] = mean(sizes);
    const double mean_time = mean(times);
    for (std::size_t index = 0; index < sizes.size(); ++index, ++count) {
      size_squares += std::pow(sizes[index] - mean_size, 2);
      time_squares += std::pow(times[index] - mean_time, 2);
      products += (sizes[index] - mean_size) * (times[index] - mean_time);
    }
  }
  constexpr std::size_t kFewestBatches = 8;
  constexpr double kStandardErrors = 4;
  if (count < kFewestBatches) return;
  const double slope = products / size_squares;
  const double variance = std::max(0.0, time_squares - slope * products) / static_cast<double>(count - 2);
  if (slope > kStandardErrors * std::sqrt(variance / size_squares)) slope_ = slope;
}

std::optional<double> BatchCost::size_of(const Rank& rank, std::size_t step) const {
  const Usage usage = rank.usage_in(step);
  if (rank.step_source == StepSource::log) return logged_size(usage);
  return has_elements_ ? std::optional<double>(usage.elements) : usage.flops;
}

Nanoseconds BatchCost::extra(const Rank& rank, std::size_t step) const {
  if (slope_ == 0) return 0;
  const auto usual = mean_sizes_.find(rank.number);
  const auto size = size_of(rank, step);
  if (usual == mean_sizes_.end() || !size) return 0;
  constexpr double kMost = 1e15;
  return std::llround(std::clamp(slope_ * (*size - usual->second), -kMost, kMost));
}

}  // namespace ampscope
