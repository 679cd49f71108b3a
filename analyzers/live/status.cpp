#include "analyzers/live/status.hpp"

#include <algorithm>

#include "analyzers/diagnosis/failures.hpp"
#include "analyzers/endings/standings.hpp"

namespace ampscope {
namespace {

constexpr std::size_t kStepsOfThePace = 10;

std::optional<double> last_of(const std::vector<Curve>& curves) {
  if (curves.empty()) return std::nullopt;
  const Spread last = spread_over_ranks(curves, curves.front().scaler).back();
  return last.not_finite > 0 ? std::numeric_limits<double>::quiet_NaN() : last.mean;
}

Progress progress_of(const Report& report) {
  const std::vector<JobLoss>& losses = report.learning.losses;
  Progress progress{
      .loss = losses.empty() ? std::nullopt : std::optional(losses.front().readings.back().value),
      .gradient_norm = last_of(report.learning.norms),
      .loss_scale = report.amp.final_scale,
      .skipped = report.amp.skipped,
      .tokens_per_second = report.throughput.tokens_per_second};
  for (const auto& [number, duration] : slowest_durations(report.run.ranks, false)) {
    progress.step = number;
    progress.step_times.push_back(duration);
  }
  const auto last =
      std::span(progress.step_times).last(std::min(kStepsOfThePace, progress.step_times.size()));
  progress.step_time = median(std::vector(last.begin(), last.end()));
  if (const auto& split = report.summary.split)
    progress.split =
        Split{split->compute.mean, split->exposed_comm.mean, split->exposed_copy.mean, split->idle.mean};
  progress.split_steps = report.summary.windows.steps_with_detail;
  std::optional<Nanoseconds> still;
  for (const Rank& rank : report.run.traced_ranks()) {
    const Nanoseconds own = rank.last_seen() - rank.last_progress;
    if (rank.traced->state == ProcessState::running) still = std::min(still.value_or(own), own);
  }
  progress.still_for = still.value_or(0);
  return progress;
}

RankState state_of(const Rank& rank, Nanoseconds limit) {
  if (!rank.stop.ending.exception.empty()) return RankState::failed;
  if (!rank.traced->shows.liveness) return RankState::unknown;
  if (rank.traced->state == ProcessState::abandoned) return RankState::killed;
  if (rank.traced->state == ProcessState::finished)
    return has_failed(rank) ? RankState::failed : RankState::finished;
  for (const OpenRange& range : rank.open_ranges) {
    const auto pause = from_name<Pause>(range.name);
    if (pause == Pause::checkpoint) return RankState::checkpoint;
    if (pause == Pause::evaluation) return RankState::evaluation;
    if (pause == Pause::rollouts) return RankState::rollouts;
    if (pause == Pause::compilation) return RankState::compiling;
  }
  if (rank.steps.empty()) return RankState::starting;
  return rank.last_seen() - rank.last_progress > limit ? RankState::still : RankState::training;
}

bool stands_still(const Finding& finding) {
  return finding.id == FindingId::stalled || finding.id == FindingId::hang;
}

/// Figures move with the window of steps, and so may the step at which a slowdown seems to begin.
bool is_same(const Finding& seen, const Finding& now) {
  constexpr std::int64_t kNear = 10;
  if (seen.id != now.id) return false;
  if (now.id == FindingId::slowdown || now.id == FindingId::loss_spike)
    return std::abs(seen.step.value_or(0) - now.step.value_or(0)) <= kNear;
  if (now.id == FindingId::restart)
    return std::get<Restarts>(seen.details).attempts.size() ==
           std::get<Restarts>(now.details).attempts.size();
  return seen.rank == now.rank && seen.cause == now.cause;
}

/// Once a slowdown fills the window it is no longer detected, which does not mean that it has ended.
bool goes_on(const Finding& finding, const Progress& progress) {
  const auto* slower = std::get_if<SlowerPace>(&finding.details);
  return slower != nullptr &&
         progress.step_time > std::midpoint(slower->slowdown.pace_before, slower->slowdown.pace);
}

}  // namespace

std::vector<LiveChange> JobStatus::update(const Report& report, bool is_live, bool is_last) {
  // Findings about speed from the first few steps would often be withdrawn a few steps later.
  constexpr std::int64_t kSettlingSteps = 16;
  std::vector<LiveChange> changes;
  progress = progress_of(report);

  update_troubles(report, changes);
  update_ranks(report, changes);
  update_findings(report, is_last || progress.step >= kSettlingSteps, changes);
  is_running = is_live;
  if (!is_live) changes.emplace_back(JobEnded{});
  return changes;
}

void JobStatus::update_troubles(const Report& report, std::vector<LiveChange>& changes) {
  for (const auto& [id, note] : report.run.notes.by_id()) {
    if (note.id != "recording_stopped" && note.id != "spool_damaged") continue;
    if (std::ranges::count(troubles, note.id, &QualityNote::id) > 0) continue;
    troubles.push_back(note);
    changes.emplace_back(note);
  }
}

void JobStatus::update_ranks(const Report& report, std::vector<LiveChange>& changes) {
  std::map<RankState, std::vector<RankNumber>> all;
  std::map<RankState, std::vector<RankNumber>> changed;
  for (const Rank& rank : report.run.traced_ranks()) {
    const RankState state = state_of(rank, standstill_limit(report.summary.step_time()));
    all[state].push_back(rank.number);
    const auto [known, is_new] = known_states_.try_emplace(rank.number, state);
    if (is_new || known->second != state) changed[state].push_back(rank.number);
    known->second = state;
  }
  states.clear();
  for (auto& [state, ranks] : all) states.push_back({state, std::move(ranks)});
  for (auto& [state, ranks] : changed) changes.emplace_back(RanksInState{state, std::move(ranks)});
  stacks = group_by_stack(report.unfinished);
}

void JobStatus::update_findings(const Report& report, bool has_settled, std::vector<LiveChange>& changes) {
  constexpr std::size_t kMostKept = 100;
  for (SeenFinding& seen : findings) {
    const bool is_found =
        std::ranges::any_of(report.findings, [&](const Finding& now) { return is_same(seen, now); });
    const bool held = seen.holds;
    seen.holds = is_found || (held && goes_on(seen, progress));
    const bool got_worse = stands_still(seen) && std::ranges::any_of(report.findings, [](const Finding& now) {
                             return stands_still(now) || now.id == FindingId::rank_failed;
                           });
    if (held && !seen.holds && !got_worse && (stands_still(seen) || seen.id == FindingId::slowdown))
      changes.emplace_back(seen);
  }
  std::erase_if(findings, [](const SeenFinding& seen) { return !seen.holds && stands_still(seen); });

  for (const Finding& now : report.findings) {
    if (!has_settled && now.cost && now.severity != Severity::critical) continue;
    const auto seen =
        std::ranges::find_if(findings, [&](const SeenFinding& each) { return is_same(each, now); });
    const SeenFinding latest{now, report.run.job, seen == findings.end() ? progress.step : seen->seen_at};
    if (seen == findings.end() || now.severity > seen->severity) changes.emplace_back(latest);
    if (seen == findings.end()) {
      findings.push_back(latest);
    } else if (now.severity >= seen->severity) {
      *seen = latest;
    }
  }
  if (findings.size() > kMostKept) findings.erase(findings.begin(), findings.end() - kMostKept);
}

}  // namespace ampscope
