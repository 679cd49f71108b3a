#include <algorithm>
#include <cmath>

#include "analyzers/diagnosis/diagnoses.hpp"
#include "analyzers/model/thresholds.hpp"

namespace ampscope {
namespace {

using namespace thresholds;

bool is_planned(Cause cause) { return cause == Cause::checkpoint || cause == Cause::evaluation; }

Severity severity_of_stalls(Cause cause, const Loss& loss, double share_of_run, bool on_gpu) {
  // On a CPU's shared cores, steps with no known cause are slow now and then in any job.
  const double large = cause == Cause::unknown && !on_gpu ? 2 * kLargeShare : kLargeShare;
  // One full collection, or one hiccup, can be a tenth of a very short run.
  const bool recurs = is_planned(cause) || loss.worst < loss.time / 2 || loss.time >= kSecond;
  return share_of_run >= large && recurs && loss.time >= kSecond / 10 ? Severity::warning : Severity::info;
}

/// A log cannot tell a hiccup or a longer batch from a fault, so a few seconds there are no alarm.
bool is_too_brief(Nanoseconds lost, const Run& run) { return !run.timed_lines.empty() && lost < kLoggedLoss; }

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
  if (cause == Cause::unknown && is_too_brief(loss.time, figures.run)) finding.severity = Severity::info;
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

/// A log's line is one measurement, however many steps it stands for. Nothing if the lines of the slowdown do
/// not stand out from the noise between lines. Otherwise the mean of their times, without the stalls.
std::optional<Nanoseconds> pace_of_lines(const Slowdown& slowdown, const Run& run) {
  std::vector<Nanoseconds> before;
  std::vector<Nanoseconds> during;
  std::vector<Nanoseconds> changes;
  for (const LoggedSteps& line : run.timed_lines) {
    if (slowdown.recovered_at && line.step >= *slowdown.recovered_at) break;
    std::vector<Nanoseconds>& side = line.step < slowdown.first_step ? before : during;
    if (!side.empty()) changes.push_back(std::abs(line.step_time - side.back()));
    side.push_back(line.step_time);
  }
  if (before.empty() || during.empty()) return std::nullopt;
  const auto lines = static_cast<double>(std::min(before.size(), during.size()));
  const Nanoseconds noise =
      scaled_by(median(std::move(changes)).value_or(0), kNoiseMargin / std::sqrt(lines));
  const Nanoseconds usual = *median(during);
  std::erase_if(during, [usual](Nanoseconds time) { return time > 2 * usual; });
  const Nanoseconds pace = std::llround(mean(std::vector<double>(during.begin(), during.end())));
  // One fast line just before it is no level.
  const Nanoseconds level = *median(
      std::vector(before.end() - std::min<std::ptrdiff_t>(std::ssize(before), kFewestTimes), before.end()));
  return usual - std::max(level, slowdown.pace_before) > noise ? std::optional(pace) : std::nullopt;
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
  for (Slowdown slowdown : run_time.slowdowns) {
    if (!figures.run.timed_lines.empty()) {
      const std::optional<Nanoseconds> pace = pace_of_lines(slowdown, figures.run);
      if (!pace) continue;
      slowdown.pace = *pace;
    }
    const double lost = share(slowdown.time, run_time.working_time);
    const double factor = share(slowdown.pace, slowdown.pace_before);
    if (slowdown.recovered_at && lost < kLargeShare / 3) continue;
    // One that has not ended goes on costing, however late it began.
    const bool is_large =
        slowdown.recovered_at ? lost >= (on_gpu ? 1 : 2) * kLargeShare : on_gpu || factor >= kCpuSlowdown;
    findings.push_back(
        {.id = FindingId::slowdown,
         .severity =
             is_large && !is_too_brief(slowdown.time, figures.run) ? Severity::warning : Severity::info,
         .rank = slowdown.ranks.size() == 1 ? std::optional(slowdown.ranks.front()) : std::nullopt,
         .ranks = slowdown.ranks,
         .cost = slowdown.time / run_time.steps_after_warm_up,
         .run_cost = slowdown.time,
         .phase = slowdown.growth.phase,
         .step = slowdown.first_step,
         .cause = slowdown.growth.phase == Phase::data ? Cause::data : slowdown.growth.side,
         .details = SlowerPace{slowdown, slowdown.ranks.size() == figures.run.traced_ranks().size(),
                               figures.summary.windows.steps_without > 0}});
  }
  std::ranges::stable_sort(findings, std::greater(), &Finding::run_cost);
  if (findings.size() > kMostFindings) findings.resize(kMostFindings);
  return findings;
}

}  // namespace ampscope
