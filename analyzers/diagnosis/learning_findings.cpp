#include <algorithm>
#include <cmath>

#include "analyzers/diagnosis/diagnoses.hpp"

namespace ampscope {
namespace {

Severity severity_of(const Spike& spike) {
  if (!std::isfinite(spike.peak)) return Severity::critical;
  if (spike.signal == Signal::gradient_norm) return Severity::info;
  const bool ends_far_above = spike.last - spike.usual > std::abs(spike.usual) / 2;
  return spike.recovered == false && ends_far_above ? Severity::critical : Severity::warning;
}

void add_norms(const Learning& learning, LossSpikes& spikes) {
  const auto curve = std::ranges::find(learning.norms, spikes.worst.scaler, &Curve::scaler);
  if (curve == learning.norms.end()) return;
  constexpr std::ptrdiff_t kRecent = 20;
  const auto at = std::ranges::lower_bound(curve->readings, spikes.worst.step, {}, &Reading::step);
  if (at == curve->readings.end() || at->step != spikes.worst.step) return;
  std::vector<double> before;
  for (auto each = at - std::min(kRecent, at - curve->readings.begin()); each != at; ++each) {
    if (std::isfinite(each->value)) before.push_back(each->value);
  }
  spikes.norm = at->value;
  spikes.usual_norm = median(std::move(before));
}

Finding loss_spike(const Figures& figures) {
  constexpr std::size_t kMostOthers = 5;
  // Of those that were not finite, the first is the one to look into.
  const Spike& worst = *std::ranges::max_element(figures.spikes, {}, [](const Spike& each) {
    return std::tuple(!std::isfinite(each.peak), severity_of(each),
                      std::isfinite(each.peak) ? each.peak - each.usual : 0);
  });
  LossSpikes spikes{.worst = worst,
                    .count = std::ssize(figures.spikes),
                    .is_clipped = figures.learning.clipped_share.has_value()};
  for (const Spike& each : figures.spikes) {
    if (&each != &worst && spikes.first_others.size() < kMostOthers) spikes.first_others.push_back(each);
  }
  add_norms(figures.learning, spikes);
  return {.id = FindingId::loss_spike,
          .severity = severity_of(worst),
          .rank = worst.first_ranks.empty() ? std::nullopt : std::optional(worst.first_ranks.front()),
          .ranks = worst.first_ranks,
          .step = worst.step,
          .cause = worst.cause,
          .details = spikes};
}

std::optional<Finding> updates_lost(const Rounding& rounding) {
  constexpr double kWorthKnowing = 0.1;
  constexpr double kHarmful = 0.5;
  constexpr double kNearlyAll = 0.99;
  constexpr std::size_t kMostLayers = 3;
  if (rounding.avoidable_share < kWorthKnowing) return std::nullopt;
  LostUpdates lost{.share = rounding.avoidable_share,
                   .sampled_steps = rounding.sampled_steps,
                   .worst = rounding.layers,
                   .layers = std::ssize(rounding.layers)};
  lost.frozen_layers =
      std::ranges::count_if(lost.worst, [](const auto& each) { return each.lost_share >= kNearlyAll; });
  std::ranges::stable_sort(lost.worst, std::greater(), &LayerRounding::lost_share);
  lost.worst.resize(std::min(lost.worst.size(), kMostLayers));
  return Finding{.id = FindingId::updates_lost,
                 .severity = lost.share >= kHarmful ? Severity::warning : Severity::info,
                 .module = lost.worst.front().module,
                 .details = lost};
}

}  // namespace

Findings find_learning_trouble(const Figures& figures) {
  Findings findings;
  if (!figures.spikes.empty()) findings.push_back(loss_spike(figures));
  if (auto finding = updates_lost(figures.rounding)) findings.push_back(std::move(*finding));
  return findings;
}

}  // namespace ampscope
