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

std::optional<Nanoseconds> mean_wait_for_data(const Figures& figures) {
  std::vector<Nanoseconds> waits;
  for (const LaneResult& each : figures.lanes) {
    if (const auto idle = idle_time(*each.rank, *each.lane, IdleCause::input)) waits.push_back(idle->mean);
  }
  return lower_median(std::move(waits));
}

/// A loader that cannot keep up delivers in bursts, so the median step's wait and the stalls overlap.
void join_waits_for_data(Findings& findings, const Figures& figures) {
  const auto steady = std::ranges::find_if(findings, [](const Finding& each) {
    return each.id == FindingId::slow_input && std::holds_alternative<IdleDevice>(each.details);
  });
  const auto stalls = std::ranges::find_if(findings, [](const Finding& each) {
    return each.id == FindingId::stalls && each.cause == Cause::data;
  });
  if (steady == findings.end() || stalls == findings.end()) return;
  const Nanoseconds mean_step = figures.summary.split->duration.mean;
  const Nanoseconds cost =
      std::min({std::max({*steady->cost, *stalls->cost, mean_wait_for_data(figures).value_or(0)}),
                *steady->cost + *stalls->cost, mean_step});
  steady->severity = std::max(steady->severity, stalls->severity);
  steady->cost = cost;
  steady->run_cost = scaled_by(cost, static_cast<double>(figures.run_time->steps_after_warm_up));
  steady->gain = PredictedGain{.time = cost,
                               .worth_it = true,
                               .run_time = *steady->run_cost,
                               .supposes = PredictedGain::Supposes::as_measured};
  std::get<IdleDevice>(steady->details).step = mean_step;
  stalls->follows_from = FindingId::slow_input;
  stalls->cost = stalls->run_cost = std::nullopt;
  stalls->gain.reset();
  if (stalls < steady) std::rotate(stalls, steady, steady + 1);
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

Findings without_consequences(Findings findings) {
  const auto limit = std::ranges::find(findings, FindingId::recompiles, &Finding::id);
  const bool counts_time = limit != findings.end() && limit->run_cost;
  const std::optional<std::int64_t> uncompiled_from =
      counts_time ? std::get<Recompiles>(limit->details).slowdown_from : std::nullopt;
  const bool always_retries = std::ranges::any_of(
      findings, [](const Finding& each) { return std::holds_alternative<AllocatorRetries>(each.details); });
  std::erase_if(findings, [&](const Finding& each) {
    const bool is_a_stall = std::holds_alternative<Stalls>(each.details);
    return (is_a_stall && counts_time && each.cause == Cause::compilation) ||
           (is_a_stall && always_retries &&
            (each.cause == Cause::allocator || each.cause == Cause::unknown)) ||
           (uncompiled_from && each.id == FindingId::slowdown && each.step == uncompiled_from);
  });
  return findings;
}

Findings with_one_for_each_cause(Findings findings, const Figures& figures) {
  if (std::ranges::any_of(findings, has_hung_or_died)) std::erase_if(findings, is_tuning);
  join_nans(findings);
  join_waits_for_data(findings, figures);
  return findings;
}

}  // namespace ampscope
