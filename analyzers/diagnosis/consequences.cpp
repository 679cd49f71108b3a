// One cause makes one finding. Where several see the same cause, the others are dropped, or are kept as
// following from it, so that a check for their id still fails.
#include <algorithm>
#include <cmath>

#include "analyzers/diagnosis/diagnoses.hpp"

namespace ampscope {
namespace {

bool is_about_a_nan(const Finding& finding) {
  const auto* spikes = std::get_if<LossSpikes>(&finding.details);
  return finding.step &&
         ((spikes != nullptr && !std::isfinite(spikes->worst.peak)) ||
          finding.id == FindingId::scale_collapse || finding.id == FindingId::incurable_overflow);
}

void join_nans(Findings& findings) {
  for (auto each = findings.begin(); each != findings.end(); ++each) {
    const auto cause = std::find_if(findings.begin(), each, [each](const Finding& earlier) {
      return is_about_a_nan(earlier) && earlier.step == each->step;
    });
    if (is_about_a_nan(*each) && cause != each) each->follows_from = cause->id;
  }
}

bool is_held_up_by_data(const Finding& finding) {
  return (finding.id == FindingId::stalls || finding.id == FindingId::slowdown) &&
         finding.cause == Cause::data;
}

/// A loader that cannot keep up delivers in bursts, or falls behind for good. The median step's wait, the
/// stalls and the slowdowns are then one `slow_input`, in the place of the first of them.
void join_waits_for_data(Findings& findings, const Figures& figures) {
  const auto held_up = std::ranges::count_if(findings, is_held_up_by_data);
  if (held_up == 0 || !figures.summary.split) return;
  const SplitStatistics& split = *figures.summary.split;
  const auto is_steady = [](const Finding& each) {
    return each.id == FindingId::slow_input && std::holds_alternative<IdleDevice>(each.details);
  };
  // Only a GPU's lanes tell the mean wait.
  const Nanoseconds mean_wait = gpu_idle(figures, IdleCause::input, &Distribution::mean);
  const auto steady = std::ranges::find_if(findings, is_steady);
  if (steady == findings.end() &&
      (held_up == 1 || share(mean_wait, split.duration.mean) < thresholds::kLargeShare))
    return;

  Finding joined{.id = FindingId::slow_input,
                 .severity = Severity::info,
                 .phase = Phase::data,
                 .details = IdleDevice{split.duration.mean, split.compute.p50, split.idle.p50}};
  if (steady != findings.end()) joined = *steady;
  const auto place = std::min(steady, std::ranges::find_if(findings, is_held_up_by_data)) - findings.begin();
  std::erase_if(findings, is_steady);
  Nanoseconds handed_over = 0;
  for (Finding& each : findings) {
    if (!is_held_up_by_data(each)) continue;
    handed_over += each.cost.value_or(0);
    joined.severity = std::max(joined.severity, each.severity);
    each.follows_from = FindingId::slow_input;
    each.cost = each.run_cost = std::nullopt;
    each.gain.reset();
  }
  const Nanoseconds wait = mean_wait > 0 ? mean_wait : joined.cost.value_or(0);
  const Nanoseconds cost = std::min(std::max(wait, handed_over), split.duration.mean);
  joined.cost = cost;
  joined.run_cost = scaled_by(cost, static_cast<double>(figures.run_time->steps_after_warm_up));
  joined.gain =
      PredictedGain{.time = cost, .worth_it = true, .supposes = PredictedGain::Supposes::as_measured};
  std::get<IdleDevice>(joined.details).step = split.duration.mean;
  findings.insert(findings.begin() + place, std::move(joined));
}

/// The finding about recompiling counts its stalls, and the slowdown once the compiler has given up.
void drop_what_recompiles_count(Findings& findings) {
  const auto recompiles = std::ranges::find(findings, FindingId::recompiles, &Finding::id);
  if (recompiles == findings.end() || !recompiles->run_cost) return;
  const std::optional<std::int64_t> uncompiled_from = std::get<Recompiles>(recompiles->details).slowdown_from;
  std::erase_if(findings, [uncompiled_from](const Finding& each) {
    return (std::holds_alternative<Stalls>(each.details) && each.cause == Cause::compilation) ||
           (uncompiled_from && each.id == FindingId::slowdown && each.step == uncompiled_from);
  });
}

/// Where the allocator retries in most steps, the slowest steps are those with the most retries.
void drop_stalls_among_retries(Findings& findings) {
  const bool always_retries = std::ranges::any_of(
      findings, [](const Finding& each) { return std::holds_alternative<AllocatorRetries>(each.details); });
  if (!always_retries) return;
  std::erase_if(findings, [](const Finding& each) {
    return std::holds_alternative<Stalls>(each.details) &&
           (each.cause == Cause::allocator || each.cause == Cause::unknown);
  });
}

bool is_tuning(const Finding& finding) {
  using enum FindingId;
  constexpr std::array kTuning{single_bucket, small_buckets,   exposed_comm,     fp32_gradients, fp32_matmul,
                               launch_bound,  synchronisation, overlap_slowdown, pipeline_bubble};
  return std::ranges::count(kTuning, finding.id) > 0;
}

bool has_hung_or_died(const Finding& finding) {
  return finding.severity == Severity::critical &&
         (finding.id == FindingId::hang || finding.id == FindingId::rank_failed);
}

}  // namespace

Findings with_one_for_each_cause(Findings findings, const Figures& figures) {
  if (std::ranges::any_of(findings, has_hung_or_died)) std::erase_if(findings, is_tuning);
  drop_what_recompiles_count(findings);
  drop_stalls_among_retries(findings);
  join_nans(findings);
  join_waits_for_data(findings, figures);
  return findings;
}

}  // namespace ampscope
