#include "analyzers/diff/losses.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "analyzers/base/statistics.hpp"

namespace ampscope {
namespace {

using namespace thresholds;

bool is_finite(const PairedReading& reading) {
  return std::isfinite(reading.values[0]) && std::isfinite(reading.values[1]);
}

/// The unit of the last digit that a log printed.
double last_digit_of(const PairedCurve& losses, std::size_t run) {
  constexpr int kMostDigits = 8;
  double unit = 1;
  const auto is_multiple = [&](const PairedReading& each) {
    return !is_finite(each) || std::abs(std::remainder(each.values[run], unit)) < unit / 100;
  };
  for (int digits = 0; digits < kMostDigits && !std::ranges::all_of(losses, is_multiple); ++digits)
    unit /= 10;
  return unit;
}

double ratio_of(const PairedReading& reading) { return reading.values[1] / reading.values[0]; }

bool is_near(double ratio, double other) { return std::abs(ratio / other - 1) <= kSteadyScale; }

}  // namespace

double PairedReading::error() const {
  if (std::isfinite(values[0]) != std::isfinite(values[1])) return std::numeric_limits<double>::infinity();
  return is_finite(*this) ? share(std::abs(values[0] - values[1]), scale) : 0;
}

PairedCurve pair_readings(const std::vector<Reading>& first, const std::vector<Reading>& second) {
  PairedCurve curve;
  double usual = 0;
  for (const Reading& reading : first) {
    const auto other = std::ranges::lower_bound(second, reading.step, {}, &Reading::step);
    if (other == second.end() || other->step != reading.step) continue;
    PairedReading& pair = curve.emplace_back(reading.step, Both<double>{reading.value, other->value});
    if (!is_finite(pair)) continue;
    const double size = std::max(std::abs(reading.value), std::abs(other->value));
    // Only the first values set the floor, so that a later spike does not hide what follows it.
    if (curve.size() <= kGapReadings) usual += (size - usual) / static_cast<double>(curve.size());
    pair.scale = std::max(size, kSmallestScale * usual);
  }
  return curve;
}

std::optional<Difference> first_jump(const PairedCurve& losses, const RoundingBounds& bounds,
                                     bool is_printed) {
  const double digit = is_printed ? std::max(last_digit_of(losses, 0), last_digit_of(losses, 1)) : 0;
  double largest = 0;
  for (std::size_t index = 0; index < losses.size(); ++index) {
    const PairedReading& loss = losses[index];
    double allowed = loss.step == 0 ? bounds.first_loss : bounds.later_loss;
    if (is_printed && index >= kTellingLosses) allowed = kRoundingInLogs;
    // Rounding has had time to grow before the first step that both have.
    if (index == 0 && loss.step > 0) allowed = kLastingGap;
    allowed = std::max(allowed + share(digit, loss.scale), kErrorJump * largest);
    if (loss.error() > allowed) {
      return Difference{.step = loss.step,
                        .what = StepPart::forward,
                        .evidence = DiffEvidence::loss,
                        .values = loss.values,
                        .error = loss.error(),
                        .allowed_error = allowed};
    }
    largest = std::max(largest, loss.error());
  }
  return std::nullopt;
}

std::optional<LossGap> gap_in(std::span<const PairedReading> losses) {
  Both<std::vector<double>> values;
  std::vector<double> scales;
  for (const PairedReading& loss : losses) {
    if (!is_finite(loss)) continue;
    values[0].push_back(loss.values[0]);
    values[1].push_back(loss.values[1]);
    scales.push_back(loss.scale);
  }
  if (scales.size() < 3) return std::nullopt;
  const Both<double> means{mean(values[0]), mean(values[1])};
  const double gap = means[0] - means[1];
  double squares = 0;
  for (std::size_t index = 0; index < scales.size(); ++index)
    squares += std::pow(values[0][index] - values[1][index] - gap, 2);
  const double standard_error = std::sqrt(share(squares, scales.size() * (scales.size() - 1)));
  if (std::abs(gap) <= std::max(kLastingGap * mean(scales), kGapErrors * standard_error)) return std::nullopt;
  return LossGap{losses.front().step, losses.back().step, means};
}

std::optional<LossGap> first_gap(const PairedCurve& losses) {
  for (std::size_t first = 0; first + kGapReadings < losses.size(); ++first) {
    if (const auto gap = gap_in(std::span(losses).subspan(first, kGapReadings))) return gap;
  }
  return final_gap(losses);
}

std::optional<LossGap> final_gap(const PairedCurve& losses) {
  // A long run's end is judged on more steps, so that a small gap stands out from the batches' noise.
  const std::size_t count = std::max(std::min(kGapReadings, losses.size() / 2 + 1), losses.size() / 10);
  return gap_in(std::span(losses).last(std::min(count, losses.size())));
}

std::optional<double> batch_correlation(const PairedCurve& losses) {
  const std::size_t end = std::min(losses.size(), 5 * kGapReadings);
  Both<double> squares{};
  double products = 0;
  std::size_t count = 0;
  for (std::size_t index = 2; index < end; ++index) {
    const auto three = std::span(losses).subspan(index - 2, 3);
    if (!std::ranges::all_of(three, is_finite)) continue;
    const auto bump = [&three](std::size_t run) {
      return share(three[1].values[run] - (three[0].values[run] + three[2].values[run]) / 2, three[1].scale);
    };
    squares[0] += bump(0) * bump(0);
    squares[1] += bump(1) * bump(1);
    products += bump(0) * bump(1);
    ++count;
  }
  if (count < kTellingLosses || std::sqrt(share(std::ranges::min(squares), count)) < kSmallestBatchNoise)
    return std::nullopt;
  return products / std::sqrt(squares[0] * squares[1]);
}

std::optional<GradientScale> find_gradient_scale(const PairedCurve& norms, const PairedCurve& losses) {
  PairedCurve first;
  for (const PairedReading& norm : norms) {
    if (first.size() < kScaleReadings && is_finite(norm) && std::ranges::min(norm.values) > 0)
      first.push_back(norm);
  }
  if (first.empty()) return std::nullopt;
  const double ratio = ratio_of(first.front());
  const double factor = std::max(ratio, 1 / ratio);
  if (factor < kWrongScale) return std::nullopt;
  const auto end =
      std::ranges::find_if_not(first, [ratio](auto& each) { return is_near(ratio_of(each), ratio); });
  // Under SGD the scale moves the weights, and the ratio with them. Step 0 has equal weights.
  const bool is_count = first.front().step == 0 && is_near(factor, std::round(factor));
  if (!is_count && (end != first.end() || first.size() < 3)) return std::nullopt;

  const auto loss = std::ranges::lower_bound(losses, first.front().step, {}, &PairedReading::step);
  const bool also_in_loss = loss != losses.end() && is_near(ratio_of(*loss), ratio);
  // A loss that is neither the same nor scaled is of another function, whose gradient may have any size.
  if (loss != losses.end() && !also_in_loss && loss->error() > kSmallestScale) return std::nullopt;
  std::vector<double> ratios;
  std::transform(first.begin(), end, std::back_inserter(ratios), ratio_of);
  return GradientScale{*median(ratios), first.front().step, std::prev(end)->step, also_in_loss};
}

}  // namespace ampscope
