#include <algorithm>

#include "analyzers/diagnosis/diagnoses.hpp"

namespace ampscope {
namespace {

constexpr double kLargeShare = 0.1;
constexpr Nanoseconds kSecond = 1'000'000'000;

bool is_planned(Cause cause) { return cause == Cause::checkpoint || cause == Cause::evaluation; }

Severity severity_of_stalls(Cause cause, const Loss& loss, double share_of_run, bool on_gpu) {
  // On a CPU's shared cores, steps with no known cause are slow now and then in any job.
  const double large = cause == Cause::unknown && !on_gpu ? 2 * kLargeShare : kLargeShare;
  // One full collection, or one hiccup, can be a tenth of a very short run.
  const bool recurs = is_planned(cause) || loss.worst < loss.time / 2 || loss.time >= kSecond;
  return share_of_run >= large && recurs && loss.time >= kSecond / 10 ? Severity::warning : Severity::info;
}

Finding stalls_finding(const Figures& figures, Cause cause, const Loss& loss) {
  const RunTime& run_time = *figures.run_time;
  Stalls details{share(loss.time, run_time.working_time), loss.steps, run_time.steps_after_warm_up,
                 loss.worst};
  Finding finding{.id = FindingId::stalls,
                  .severity = severity_of_stalls(cause, loss, details.share, figures.run.job.on_gpu),
                  .cost = loss.time / run_time.steps_after_warm_up,
                  .run_cost = loss.time,
                  .step = loss.worst_step,
                  .cause = cause};
  Nanoseconds most = 0;
  for (const auto& [rank, time] : loss.by_rank) most = std::max(most, time);
  for (const auto& [rank, time] : loss.by_rank) {
    if (time > most / 5) finding.ranks.push_back(rank);
  }
  const std::size_t ranks = figures.run.traced_ranks().size();
  if (finding.ranks.size() == 1) finding.rank = finding.ranks.front();
  details.in_turn = !is_planned(cause) && finding.ranks.size() > 1 && most < scaled_by(loss.time, 0.75);
  details.others_wait = !finding.ranks.empty() && finding.ranks.size() < ranks;
  if (loss.by_phase[loss.by_phase.longest()] > loss.time / 2) finding.phase = loss.by_phase.longest();
  if (loss.by_side[loss.by_side.longest()] > loss.time / 2) details.side = loss.by_side.longest();
  finding.details = details;
  return finding;
}

}  // namespace

Findings find_stalls(const Figures& figures) {
  if (!figures.run_time) return {};
  const RunTime& run_time = *figures.run_time;
  Nanoseconds lost = 0;
  for (const auto& [cause, loss] : run_time.losses) lost += loss.time;
  if (share(lost, run_time.working_time) < kLargeShare) return {};

  Findings findings;
  for (const auto& [cause, loss] : run_time.losses) {
    // The experts' load has a finding of its own.
    if (cause == Cause::unknown && has_uneven_experts(figures) &&
        loss.by_phase[Phase::outside] + loss.by_phase[Phase::optimizer] < loss.time / 2)
      continue;
    // Several small causes may make one large loss.
    const double least = cause == Cause::unknown ? kLargeShare : kLargeShare / 3;
    if (share(loss.time, run_time.working_time) >= least)
      findings.push_back(stalls_finding(figures, cause, loss));
  }
  return findings;
}

Findings find_slowdowns(const Figures& figures) {
  constexpr std::size_t kMostFindings = 3;
  if (!figures.run_time) return {};
  const RunTime& run_time = *figures.run_time;
  const bool on_gpu = figures.run.job.on_gpu;
  Findings findings;
  for (const Slowdown& slowdown : run_time.slowdowns) {
    const double lost = share(slowdown.time, run_time.working_time);
    const double factor = share(slowdown.pace, slowdown.pace_before);
    if (slowdown.recovered_at && lost < kLargeShare / 3) continue;
    // One that has not ended goes on costing, however late it began.
    const bool is_large =
        slowdown.recovered_at ? lost >= (on_gpu ? 1 : 2) * kLargeShare : on_gpu || factor >= 1.45;
    findings.push_back(
        {.id = FindingId::slowdown,
         .severity = is_large ? Severity::warning : Severity::info,
         .rank = slowdown.ranks.size() == 1 ? std::optional(slowdown.ranks.front()) : std::nullopt,
         .ranks = slowdown.ranks,
         .cost = slowdown.time / run_time.steps_after_warm_up,
         .run_cost = slowdown.time,
         .phase = slowdown.growth.phase,
         .step = slowdown.first_step,
         .cause = slowdown.growth.phase == Phase::data ? Cause::data : slowdown.growth.side,
         .details = SlowerPace{slowdown, slowdown.ranks.size() == figures.run.traced_ranks().size()}});
  }
  std::ranges::stable_sort(findings, std::greater(), &Finding::run_cost);
  if (findings.size() > kMostFindings) findings.resize(kMostFindings);
  return findings;
}

}  // namespace ampscope
