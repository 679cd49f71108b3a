#include <algorithm>
#include <set>

#include "analyzers/diagnosis/diagnoses.hpp"
#include "analyzers/endings/logged_attempts.hpp"
#include "analyzers/endings/standings.hpp"
#include "tracer/records/text.hpp"

namespace ampscope {
namespace {

using namespace thresholds;

std::optional<Frame> function_in(std::string_view frames) {
  const std::vector<Frame> all = frames_of(frames);
  return all.empty() ? std::nullopt : std::optional(all.front());
}

/// The time of compiling, and of a lasting slowdown that began within `reach` steps of the limit.
Finding with_cost(Finding finding, const RunTime& run_time, Nanoseconds cost, std::int64_t reach) {
  auto& details = std::get<Recompiles>(finding.details);
  if (cost > 0) details.compiling = cost;
  for (const Slowdown& slowdown : run_time.slowdowns) {
    if (finding.cause != Cause::limit || !finding.step || slowdown.recovered_at ||
        std::abs(slowdown.first_step - *finding.step) > reach)
      continue;
    details.pace_before = slowdown.pace_before;
    details.pace = slowdown.pace;
    details.slowdown_from = slowdown.first_step;
    cost += slowdown.time;
  }
  if (cost > 0) finding.cost = *(finding.run_cost = cost) / run_time.steps_after_warm_up;
  if (share(cost, run_time.working_time) >= kLargeShare) finding.severity = Severity::warning;
  return finding;
}

std::optional<Finding> from_log(const Figures& figures) {
  const std::vector<LoggedAttempt> attempts = logged_attempts(figures.run);
  if (attempts.empty()) return std::nullopt;
  const LoggedAttempt& attempt = attempts.back();
  const auto kind = [](const Seen& each) { return each.event->kind; };
  const auto limit = std::ranges::find(attempt.events, EventKind::compile_limit, kind);
  if (limit == attempt.events.end()) return std::nullopt;
  Finding finding{.id = FindingId::recompiles, .severity = Severity::info, .cause = Cause::limit};
  finding.details = Recompiles{.guard = limit->event->chain, .evidence = {attempt.quote(*limit)}};
  finding.source = function_in(limit->event->frames);
  const auto next = std::ranges::find(limit, attempt.events.end(), EventKind::progress, kind);
  if (next != attempt.events.end() && next->log == limit->log) finding.step = next->event->step;
  if (!figures.run_time || !figures.run.traced_ranks().empty()) return finding;

  Nanoseconds cost = 0;
  for (const TimeBy<Pause>& step : figures.run.ranks.front().pauses.steps) cost += step[Pause::compilation];
  // A line's steps share one time, so the slowdown may seem to begin a line or two away.
  const auto line =
      std::ranges::lower_bound(figures.run.timed_lines, finding.step.value_or(0), {}, &LoggedSteps::step);
  return with_cost(finding, *figures.run_time, cost,
                   line != figures.run.timed_lines.end() ? 2 * line->count : -1);
}

/// One function's recompilations, on all ranks.
struct History {
  std::string_view frames;
  std::vector<const Recompile*> all;
  std::set<RankNumber> ranks;
  std::set<std::int64_t> steps;  ///< After the first, in which everything is compiled anyway.
  const Recompile* limit = nullptr;
  Nanoseconds time = 0;

  void add(const Recompile& each, RankNumber rank) {
    frames = each.frames;
    all.push_back(&each);
    ranks.insert(rank);
    time = saturating_add(time, each.duration);
    if (each.hit_limit && (limit == nullptr || each.step < limit->step)) limit = &each;
    if (!each.hit_limit && each.step > 0) steps.insert(each.step);
  }

  /// The last of those that failed most often, with whatever numbers. An evaluation fails another, once.
  std::string usual_guard() const {
    std::map<std::string, std::pair<int, const Recompile*>> kinds;
    for (const Recompile* each : all) {
      std::string kind = each->guard;
      std::erase_if(kind, [](char letter) { return letter >= '0' && letter <= '9'; });
      kinds[kind] = {kinds[kind].first + 1, each};
    }
    return std::ranges::max_element(kinds, {}, [](auto& each) { return each.second.first; })
        ->second.second->guard;
  }
};

/// What compiling held the job up for in these steps. A graph's backward pass is compiled in the same step.
Nanoseconds time_lost_in(const std::set<std::int64_t>& steps, const RunTime& run_time) {
  const auto loss = run_time.losses.find(Cause::compilation);
  if (loss == run_time.losses.end()) return 0;
  Nanoseconds sum = 0;
  for (const AccountedStep& step : run_time.steps) {
    if (step.cause == Cause::compilation && steps.contains(step.number)) sum += step.excess;
  }
  return std::min(sum, loss->second.time);
}

std::optional<Finding> from_recording(const Figures& figures) {
  std::map<std::string_view, History> functions;
  std::set<std::int64_t> steps;
  for (const Rank& rank : figures.run.traced_ranks()) {
    for (const Recompile& each : rank.recompiles) {
      functions[each.frames].add(each, rank.number);
      steps.insert(each.step);
    }
  }
  std::erase_if(functions, [](auto& each) { return each.second.steps.empty() && !each.second.limit; });
  if (functions.empty()) return std::nullopt;
  const History& worst = std::ranges::max_element(functions, {}, [](auto& each) {
                           return std::pair(each.second.limit != nullptr, each.second.time);
                         })->second;

  const bool gave_up = worst.limit != nullptr;
  Finding finding{.id = FindingId::recompiles,
                  .severity = Severity::info,
                  .step = gave_up ? worst.limit->step : *worst.steps.begin(),
                  .cause = gave_up ? Cause::limit : Cause::guard};
  finding.source = function_in(worst.frames);
  if (worst.ranks.size() < figures.run.traced_ranks().size())
    finding.ranks.assign(worst.ranks.begin(), worst.ranks.end());
  if (finding.ranks.size() == 1) finding.rank = finding.ranks.front();
  finding.details = Recompiles{.guard = worst.usual_guard(),
                               .steps = {worst.steps.begin(), worst.steps.end()},
                               .other_functions = std::ssize(functions) - 1};
  constexpr std::int64_t kReach = 3;
  if (figures.run_time)
    finding = with_cost(finding, *figures.run_time, time_lost_in(steps, *figures.run_time), kReach);
  if (gave_up || std::ssize(worst.steps) >= kRepeatedRecompiles) return finding;

  // These are over, and matter only where they would otherwise be a finding of stalls.
  finding.severity = Severity::info;
  const bool is_felt =
      finding.run_cost && share(*finding.run_cost, figures.run_time->working_time) >= kLargeShare / 3;
  return is_felt ? std::optional(finding) : std::nullopt;
}

}  // namespace

Findings find_recompiles(const Figures& figures) {
  std::optional<Finding> finding = from_recording(figures);
  if (!finding) finding = from_log(figures);
  return finding ? Findings{std::move(*finding)} : Findings();
}

}  // namespace ampscope
