// Names the lines of the job's code in which a finding's time is lost.
#include <algorithm>
#include <map>

#include "analyzers/diagnosis/diagnoses.hpp"
#include "analyzers/diagnosis/stalled_steps.hpp"

namespace ampscope {
namespace {

bool is_among(const std::vector<RankNumber>& ranks, const Rank& rank) {
  return ranks.empty() || std::ranges::count(ranks, rank.number) > 0;
}

/// Of the lines, which come by time, the first few that have at least this share of the cost.
std::vector<CodeLine> largest(std::vector<CodeLine> lines, Nanoseconds cost, double least_share) {
  constexpr std::size_t kMostLines = 3;
  std::erase_if(lines, [&](const CodeLine& line) { return share(line.time, cost) < least_share; });
  lines.resize(std::min(lines.size(), kMostLines));
  return lines;
}

std::vector<CodeLine> slower_in(const Run& run, const StepChoice& slow, const StepChoice& usual,
                                Nanoseconds delay) {
  const auto after = code_times(run, slow);
  const auto before = code_times(run, usual);
  if (!before || !after) return {};
  return largest(grown_lines(*before, *after), delay, thresholds::kLineOfADelay);
}

/// A lasting delay is a difference of usual steps. One stall would add more to its line than all of them do.
StepChoice without_stalls(const Figures& figures, StepChoice counts) {
  return [stalled = stalled_steps(figures), counts = std::move(counts)](const Rank& rank, const Step& step) {
    return step.steady && !stalled.contains(step.number) && counts(rank, step);
  };
}

std::vector<CodeLine> lines_of_idleness(const Finding& finding, const Run& run) {
  if (finding.id == FindingId::synchronisation) return synchronising_lines(run);
  const IdleCause cause = finding.id == FindingId::slow_input ? IdleCause::input : IdleCause::launch_bound;
  return grown_lines({}, code_times(run, is_steady_step, cause).value_or(CodeTimes()));
}

std::vector<CodeLine> lines_of_straggler(const Finding& finding, const Straggler& late,
                                         const Figures& figures) {
  // Its host only waits for kernels that are slow for another reason.
  if (finding.cause && finding.cause != Cause::host) return {};
  const auto on = [&figures](RankNumber number) {
    return without_stalls(figures, [number](const Rank& rank, const Step&) { return rank.number == number; });
  };
  return slower_in(figures.run, on(*finding.rank), on(late.usual_rank), *finding.cost);
}

std::vector<CodeLine> lines_of_stalls(const Finding& finding, const Figures& figures) {
  // These strike at whichever line happens to allocate, or are the data's doing.
  if (finding.cause == Cause::garbage_collection || finding.cause == Cause::uneven_batches) return {};
  std::map<std::int64_t, const AccountedStep*> slow;
  for (const AccountedStep& step : figures.run_time->steps) {
    if (step.is_slow) slow[step.number] = &step;
  }
  const StepChoice is_stalled = [&](const Rank& rank, const Step& step) {
    const auto found = slow.find(step.number);
    return found != slow.end() && found->second->cause == finding.cause && step.has_detail &&
           (finding.ranks.empty() || found->second->rank.value_or(rank.number) == rank.number);
  };
  std::vector<Nanoseconds> delays;
  for (const Rank& rank : figures.run.ranks) {
    for (const Step& step : rank.steps) {
      if (is_stalled(rank, step)) delays.push_back(slow[step.number]->excess);
    }
  }
  const StepChoice is_usual = [&](const Rank& rank, const Step& step) {
    return step.steady && !slow.contains(step.number) && is_among(finding.ranks, rank);
  };
  return slower_in(figures.run, is_stalled, is_usual, std::llround(mean(delays)));
}

std::vector<CodeLine> lines_of_slowdown(const Slowdown& slowdown, const Figures& figures) {
  const auto between = [&](std::int64_t first, std::int64_t end) {
    return without_stalls(figures, [=, &slowdown](const Rank& rank, const Step& step) {
      return first <= step.number && step.number < end && is_among(slowdown.ranks, rank);
    });
  };
  constexpr auto kLimits = std::numeric_limits<std::int64_t>();
  return slower_in(figures.run, between(slowdown.first_step, slowdown.recovered_at.value_or(kLimits.max())),
                   between(kLimits.min(), slowdown.first_step), slowdown.pace - slowdown.pace_before);
}

std::vector<CodeLine> lines_of(const Finding& finding, const Figures& figures) {
  const Run& run = figures.run;
  const FindingDetails& details = finding.details;
  if (std::holds_alternative<IdleDevice>(details))
    return largest(lines_of_idleness(finding, run), *finding.cost, thresholds::kLineOfACost);
  if (const auto* late = std::get_if<Straggler>(&details)) return lines_of_straggler(finding, *late, figures);
  if (std::holds_alternative<Stalls>(details)) return lines_of_stalls(finding, figures);
  if (const auto* slower = std::get_if<SlowerPace>(&details))
    return lines_of_slowdown(slower->slowdown, figures);
  const auto* exposed = std::get_if<ExposedComm>(&details);
  if (exposed == nullptr || exposed->reason != ExposedComm::Reason::other_collectives) return {};
  return largest(communicating_lines(run), *finding.cost, thresholds::kLineOfACost);
}

}  // namespace

Findings with_sources(Findings findings, const Figures& figures) {
  if (std::ranges::none_of(figures.run.ranks, [](const Rank& rank) { return rank.code.has_stacks; }))
    return findings;
  for (Finding& finding : findings) {
    // A machine that is at fault slows whichever line takes the longest.
    if (finding.machine && finding.machine->cause) continue;
    finding.lines = lines_of(finding, figures);
    if (finding.lines.empty()) continue;
    finding.source = finding.lines.front().place;
    if (finding.module.empty()) finding.module = finding.lines.front().module;
  }
  return findings;
}

}  // namespace ampscope
