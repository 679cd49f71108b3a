#include "instrumented_trainer/training/loss_watch.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

namespace ampscope::trainer {
namespace {

constexpr std::size_t kFewest = 8;
constexpr std::size_t kWindow = 128;

double median_of(std::vector<double> values) {
  std::ranges::sort(values);
  return std::midpoint(values[(values.size() - 1) / 2], values[values.size() / 2]);
}

/// From the differences between neighbours, which a falling trend does not inflate.
double deviation_of(const std::vector<double>& values) {
  std::vector<double> squares;
  for (std::size_t index = 1; index < values.size(); ++index)
    squares.push_back(std::pow(values[index] - values[index - 1], 2));
  // An outlier that came too early to be judged makes two differences that dwarf the rest.
  std::ranges::sort(squares, std::greater());
  const double rest = std::accumulate(squares.begin() + 2, squares.end(), 0.0);
  const double total = squares[0] > 1000 * rest && rest > 0 ? rest : rest + squares[0] + squares[1];
  // Few values underestimate it.
  const auto count = static_cast<double>(values.size());
  return std::sqrt(total / (2 * (count - 1))) * (1 + 4 / count);
}

}  // namespace

bool LossWatch::stands_out(double loss) {
  if (first_.size() < 3) first_.push_back(loss);
  if (calm_.size() >= kFewest && is_far_above_level(loss)) {
    // After that long the loss has a new level, against which later spikes are judged.
    if (++in_a_row_ >= calm_.size()) calm_.clear();
    return true;
  }
  in_a_row_ = 0;
  calm_.push_back(loss);
  if (calm_.size() == kFewest) drop_early_outliers();
  if (calm_.size() > kWindow) calm_.erase(calm_.begin());
  return false;
}

bool LossWatch::is_far_above_level(double loss) const {
  const double level = median_of({calm_.end() - std::min<std::ptrdiff_t>(9, std::ssize(calm_)), calm_.end()});
  // A loss that starts at 0, as in reinforcement learning, is a penalty that is meant to grow.
  const double floor = std::abs(first_.front()) < 1e-5 ? 0.1 : 0;
  const double least_rise = std::max({0.1 * std::abs(level), 0.02 * std::abs(median_of(first_)), floor});
  if (loss - level <= least_rise || loss - level <= 6 * deviation_of(calm_)) return false;
  // A small loss varies by factors, with a long tail that six deviations do not cover.
  const auto [lowest, highest] = std::ranges::minmax(calm_);
  if (lowest <= 0 || loss > (calm_.size() < kWindow ? 1000 : 10) * highest) return true;
  std::vector<double> logarithms = calm_;
  for (double& each : logarithms) each = std::log(each);
  return std::log(loss / level) > 5 * deviation_of(logarithms);
}

/// They came too early to be judged, and would hide later spikes.
void LossWatch::drop_early_outliers() {
  if (std::ranges::min(calm_) <= 0) return;
  const double limit = 100 * std::max(calm_.front(), median_of(calm_));
  std::erase_if(calm_, [limit](double each) { return each > limit; });
}

}  // namespace ampscope::trainer
