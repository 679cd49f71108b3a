#include <algorithm>
#include <cmath>
#include <span>

#include "analyzers/diagnosis/diagnoses.hpp"
#include "analyzers/model/thresholds.hpp"

namespace ampscope {
namespace {

using namespace thresholds;

/// Some losses climb at the start by design, as where a detector's targets depend on its own predictions.
/// Such a rise undoes no progress, and the loss falls from then on. That of a model which has diverged stays
/// flat.
bool learns_from_a_low_start(const Spike& spike, const JobLoss& loss) {
  const auto since =
      std::span(std::ranges::lower_bound(loss.readings, spike.step, {}, &Reading::step), loss.readings.end());
  const auto level_of_quarter = [since](std::size_t quarter) {
    std::vector<double> values;
    for (const Reading& each : since.subspan(quarter * (since.size() / 4), since.size() / 4))
      values.push_back(each.value);
    return median(std::move(values)).value_or(0);
  };
  return spike.usual > (1 - kSpikeRise) * loss.readings.front().value &&
         level_of_quarter(3) < (1 - kSpikeRise) * level_of_quarter(1);
}

Severity severity_of(const Spike& spike, const Figures& figures) {
  const Run& run = figures.run;
  if (!std::isfinite(spike.peak)) return Severity::critical;
  if (spike.signal == Signal::gradient_norm) return Severity::info;
  // A recording names the batch and the rank to look at. A log's single point is only a hard batch somewhere.
  if (run.traced_ranks().empty() && spike.readings == 1 && spike.recovered != false) return Severity::info;
  const bool ends_far_above = spike.last - spike.usual > kDivergedRise * std::abs(spike.usual);
  const bool has_diverged = spike.recovered == false && ends_far_above &&
                            !learns_from_a_low_start(spike, *figures.learning.loss_of(spike.scaler));
  return has_diverged ? Severity::critical : Severity::warning;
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

/// The last resume that the spike comes right after.
std::optional<BadResume> resume_before(const Spike& spike, const Figures& figures) {
  const JobLoss* curve = figures.learning.loss_of(spike.scaler);
  if (spike.signal != Signal::loss || curve == nullptr || spike.readings < 2) return std::nullopt;
  std::optional<BadResume> found;
  for (const std::int64_t step : figures.endings.resumes) {
    const auto first = std::ranges::upper_bound(curve->readings, step, {}, &Reading::step);
    const auto later = std::ranges::lower_bound(curve->readings, spike.step, {}, &Reading::step) - first;
    if (later >= 0 && later < kReadingsAfterAResume) found = {step, spike};
  }
  return found;
}

/// Weights that were not restored spoil the first loss, and a lost optimizer state only the second.
Finding bad_resume(const BadResume& resume, const Figures& figures) {
  const std::int64_t delay = resume.spike.step - resume.step;
  return {.id = FindingId::bad_resume,
          .severity = severity_of(resume.spike, figures),
          .step = resume.spike.step,
          .cause = delay == 1                       ? Cause::weights
                   : delay <= kReadingsAfterAResume ? Cause::optimizer
                                                    : Cause::unknown,
          .details = resume};
}

Finding loss_spike(const Figures& figures, const std::vector<Spike>& all) {
  constexpr std::size_t kMostOthers = 5;
  // Of those that were not finite, the first is the one to look into.
  const Spike& worst = *std::ranges::max_element(all, {}, [&figures](const Spike& each) {
    return std::tuple(!std::isfinite(each.peak), severity_of(each, figures),
                      std::isfinite(each.peak) ? each.peak - each.usual : 0);
  });
  LossSpikes spikes{
      .worst = worst, .count = std::ssize(all), .is_clipped = figures.learning.clipped_share.has_value()};
  for (const Spike& each : all) {
    if (&each != &worst && spikes.first_others.size() < kMostOthers) spikes.first_others.push_back(each);
  }
  add_norms(figures.learning, spikes);
  return {.id = FindingId::loss_spike,
          .severity = severity_of(worst, figures),
          .rank = worst.first_ranks.empty() ? std::nullopt : std::optional(worst.first_ranks.front()),
          .ranks = worst.first_ranks,
          .step = worst.step,
          .cause = worst.cause,
          .details = spikes};
}

std::optional<Finding> updates_lost(const Rounding& rounding) {
  constexpr double kNearlyAll = 0.99;
  constexpr std::size_t kMostLayers = 3;
  if (rounding.avoidable_share < kNotableLostUpdates) return std::nullopt;
  LostUpdates lost{.share = rounding.avoidable_share,
                   .sampled_steps = rounding.sampled_steps,
                   .worst = rounding.layers,
                   .layers = std::ssize(rounding.layers)};
  lost.frozen_layers =
      std::ranges::count_if(lost.worst, [](const auto& each) { return each.lost_share >= kNearlyAll; });
  std::ranges::stable_sort(lost.worst, std::greater(), &LayerRounding::lost_share);
  lost.worst.resize(std::min(lost.worst.size(), kMostLayers));
  return Finding{.id = FindingId::updates_lost,
                 .severity = lost.share >= kHarmfulLostUpdates ? Severity::warning : Severity::info,
                 .module = lost.worst.front().module,
                 .details = lost};
}

}  // namespace

Findings find_learning_trouble(const Figures& figures) {
  Findings findings;
  std::vector<Spike> others;
  for (const Spike& spike : figures.spikes) {
    if (const auto resume = resume_before(spike, figures)) {
      findings.push_back(bad_resume(*resume, figures));
    } else {
      others.push_back(spike);
    }
  }
  if (!others.empty()) findings.push_back(loss_spike(figures, others));
  if (auto finding = updates_lost(figures.rounding)) findings.push_back(std::move(*finding));
  return findings;
}

}  // namespace ampscope
