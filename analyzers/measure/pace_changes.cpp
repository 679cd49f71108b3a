#include "analyzers/measure/pace_changes.hpp"

#include <algorithm>
#include <cmath>

#include "analyzers/base/statistics.hpp"
#include "analyzers/model/thresholds.hpp"

namespace ampscope {
namespace {

using Times = std::span<const Nanoseconds>;

double median_of(Times times) {
  return std::max(1.0, static_cast<double>(*median(std::vector(times.begin(), times.end()))));
}

std::vector<double> running_medians(Times times, std::size_t window) {
  std::vector<double> medians(times.size());
  for (std::size_t index = 0; index < times.size(); ++index)
    medians[index] = median_of(
        times.subspan(std::min(index - std::min(index, window / 2), times.size() - window), window));
  return medians;
}

/// The place near `rough` that leaves the least time on the wrong side of the limit.
std::size_t sharpened(Times times, std::size_t rough, std::size_t reach, double limit, bool rises) {
  std::size_t best = rough - reach;
  double score = 0;
  double best_score = 0;
  for (std::size_t index = best; index < std::min(times.size() - 1, rough + reach); ++index) {
    // A single long stall says no more than a step at the new pace does.
    const double above =
        std::clamp(std::log(std::max(1.0, static_cast<double>(times[index])) / limit), -0.2, 0.2);
    score += rises ? -above : above;
    if (score <= best_score) continue;
    best_score = score;
    best = index + 1;
  }
  return best;
}

/// Where the times cross from one side of their middle to the other, and stay there.
std::vector<std::size_t> crossings(Times times, double factor, std::size_t shortest) {
  if (times.size() < 2 * shortest) return {};
  const std::vector<double> smooth = running_medians(times, shortest | 1U);
  const auto [low, high] = std::ranges::minmax(smooth);
  if (high < factor * low) return {};
  const double limit = std::sqrt(low * high);

  std::vector<std::size_t> places;
  std::optional<bool> is_slow;
  for (std::size_t start = 0, end = 0; start < smooth.size(); start = end) {
    const bool slow = smooth[start] > limit;
    while (end < smooth.size() && (smooth[end] > limit) == slow) ++end;
    if (end - start < shortest) continue;
    if (is_slow && is_slow != slow) places.push_back(sharpened(times, start, shortest / 2 - 1, limit, slow));
    is_slow = slow;
  }
  return places;
}

/// Visits the times between each two places, with the place of the first.
void for_each_stretch(Times times, const std::vector<std::size_t>& places, auto visit) {
  for (std::size_t index = 0; index <= places.size(); ++index) {
    const std::size_t start = index > 0 ? places[index - 1] : 0;
    visit(start, times.subspan(start, (index < places.size() ? places[index] : times.size()) - start));
  }
}

}  // namespace

std::vector<std::size_t> find_pace_changes(Times times, double factor) {
  constexpr int kRounds = 3;
  constexpr std::size_t kSurelyLasting = 50;
  if (times.empty()) return {};
  const std::size_t shortest = std::clamp(times.size() / 20, thresholds::kFewestStepsOfAPace, kSurelyLasting);
  std::vector<std::size_t> places;
  for (int round = 0; round < kRounds; ++round) {
    std::vector<std::size_t> finer = places;
    for_each_stretch(times, places, [&](std::size_t start, Times stretch) {
      for (const std::size_t place : crossings(stretch, factor, shortest)) finer.push_back(start + place);
    });
    if (finer.size() == places.size()) break;
    std::ranges::sort(finer);
    places = std::move(finer);
  }

  std::vector<std::size_t> changes;
  for_each_stretch(times, places, [&](std::size_t start, Times stretch) {
    if (start == 0) return;
    // A long pace is known well enough from its last steps.
    constexpr std::size_t kEnough = 1000;
    const std::size_t known = std::min(kEnough, start - (changes.empty() ? 0 : changes.back()));
    const double change = median_of(stretch) / median_of(times.subspan(start - known, known));
    if (std::max(change, 1 / change) >= factor) changes.push_back(start);
  });
  return changes;
}

}  // namespace ampscope
