#include "analyzers/diagnosis/failures.hpp"

#include <algorithm>

#include "analyzers/diagnosis/diagnoses.hpp"
#include "analyzers/memory/shortage.hpp"
#include "tracer/records/text.hpp"

namespace ampscope {
namespace {

/// The findings about a NaN and about a benchmark say more than that the job failed.
bool has_its_own_finding(const Figures& figures) {
  const JobEnd& end = figures.endings.last;
  return (end.detail == Detail::not_finite && figures.amp.verdict == AmpVerdict::collapsed) ||
         (!end.step && !failed_benchmarks(figures.run).empty());
}

Finding rank_failed(const JobEnd& end) {
  const bool is_fault = end.state == EndState::failed || end.state == EndState::hung;
  Finding finding{.id = FindingId::rank_failed,
                  .severity = is_fault ? Severity::critical : Severity::warning,
                  .ranks = end.ranks,
                  .step = end.step,
                  .cause = end.cause,
                  .hosts = end.hosts,
                  .details = end};
  const RankStanding& first = end.failure->first;
  if (!end.ranks.empty()) finding.rank = first.rank;
  if (const auto own = std::ranges::find_if(first.stack, &Frame::is_own); own != first.stack.end())
    finding.source = *own;
  if (const auto& shortage = end.gpu_shortage) {
    if (shortage->moment) finding.module = shortage->moment->module;
    // Where a leak's last allocation failed is chance.
    if (shortage->leak && !shortage->leak->kept.empty())
      finding.source = source_of(shortage->leak->kept.front());
  }
  return finding;
}

/// A chain of jobs that each stop at their time limit and lose little is working as planned.
bool is_alarming(const FailedAttempt& attempt) {
  return !attempt.is_logged || attempt.end.state == EndState::failed || attempt.end.state == EndState::hung ||
         share(attempt.lost_steps, attempt.steps) >= thresholds::kLargeShare;
}

Finding restart(const std::vector<FailedAttempt>& attempts) {
  const JobEnd& first = attempts.front().end;
  Finding finding{.id = FindingId::restart,
                  .severity = std::ranges::any_of(attempts, is_alarming) ? Severity::warning : Severity::info,
                  .step = first.step,
                  .cause = first.cause,
                  .hosts = first.hosts,
                  .details = Restarts{attempts}};
  for (const FailedAttempt& each : attempts) {
    if (each.lost_time) finding.run_cost = saturating_add(finding.run_cost.value_or(0), *each.lost_time);
  }
  if (first.failure && first.failure->kind == RankFailure::Kind::own && !first.ranks.empty())
    finding.rank = first.failure->first.rank;
  return finding;
}

}  // namespace

std::optional<Standstill> standstill_in(const Findings& hang) {
  if (hang.empty() || hang.front().id != FindingId::hang) return std::nullopt;
  const Finding& found = hang.front();
  return Standstill{found.cause.value_or(Cause::unknown), found.ranks, found.step};
}

Findings find_failures(const Figures& figures, Findings hang) {
  const JobEnd& end = figures.endings.last;
  Findings findings;
  if (end.failure && !has_its_own_finding(figures)) findings.push_back(rank_failed(end));
  if (!standstill_in(hang)) {
    std::ranges::move(hang, std::back_inserter(findings));
  } else if (end.state == EndState::hung) {
    Finding& found = findings.emplace_back(std::move(hang.front()));
    found.cause = end.cause;
    found.step = end.step;
    found.hosts = end.hosts;
  }
  if (const auto attempts = since_last_success(figures.endings.earlier); !attempts.empty())
    findings.push_back(restart(attempts));
  return findings;
}

}  // namespace ampscope
