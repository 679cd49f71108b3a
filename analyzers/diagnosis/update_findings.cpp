

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "analyzers/base/statistics.hpp"
#include "analyzers/diagnosis/diagnoses.hpp"
#include "analyzers/model/thresholds.hpp"

namespace ampscope {
namespace {

using namespace thresholds;

constexpr std::size_t kMostShown = 5;

void find_disagreement(const Run& run, Findings& findings) {
  using Attempt = std::tuple<std::int64_t, int, int>;  // step, attempt, scaler
  using Sides = SkipDisagreement::Sides;
  const auto each_decision = [&run](auto visit) {
    for (const Rank& rank : run.ranks) {
      for (const Update& update : rank.updates) {
        if (update.step && update.outcome != Outcome::unknown)
          visit(Attempt{*update.step, update.attempt, update.scaler}, rank.number,
                update.outcome == Outcome::applied);
      }
    }
  };
  std::map<Attempt, Sides> attempts;
  each_decision([&](const Attempt& attempt, RankNumber /*rank*/, bool applied) {
    if (!applied) attempts[attempt].step = std::get<0>(attempt);
  });
  each_decision([&](const Attempt& attempt, RankNumber rank, bool applied) {
    if (const auto found = attempts.find(attempt); found != attempts.end())
      (applied ? found->second.applied : found->second.skipped).push_back(rank);
  });
  std::erase_if(attempts, [](const auto& each) {
    return each.second.applied.empty() || each.second.applied == each.second.skipped;
  });
  if (attempts.empty()) return;

  SkipDisagreement details{.updates = std::ssize(attempts)};
  for (const auto& [attempt, sides] : attempts) {
    if (details.first_few.size() < kMostShown) details.first_few.push_back(sides);
  }
  const Sides& first = attempts.begin()->second;
  findings.push_back(
      {.id = FindingId::skip_disagreement,
       .rank = (first.skipped.size() <= first.applied.size() ? first.skipped : first.applied).front(),
       .step = first.step,
       .details = details});
}

/// The steps at which a scaler's overflows begin, but for those that its own search and growth explain.
std::set<std::int64_t> unexplained_overflows(const AmpResult& amp, int scaler) {
  std::set<std::int64_t> grew_after;
  std::optional<double> previous;
  for (const ScalePoint& point : amp.scale_history) {
    if (point.scaler != scaler) continue;
    if (previous && point.scale > *previous && point.step) grew_after.insert(*point.step);
    previous = point.scale;
  }
  std::set<std::int64_t> steps;
  std::optional<std::int64_t> last;
  for (const OverflowEvent& event : amp.overflows) {
    // A log's line may stand for any step since the line before, which would give every run a period.
    if (event.scaler != scaler || !event.step || *event.step <= 0 || (!event.scale && event.next_scale))
      continue;
    const std::int64_t before = *event.step - 1;
    const bool routine = event.cause != OverflowCause::fault && grew_after.contains(before);
    if (!routine && last < before) steps.insert(*event.step);
    last = event.step;
  }
  return steps;
}

void find_period(const AmpResult& amp, int scaler, Findings& findings) {
  const std::set<std::int64_t> steps = unexplained_overflows(amp, scaler);
  std::map<std::int64_t, std::int64_t> gaps;
  std::int64_t previous = 0;
  for (const std::int64_t step : steps) {
    if (previous > 0) ++gaps[step - previous];
    previous = step;
  }
  if (gaps.empty()) return;
  const std::int64_t period =
      std::ranges::max_element(gaps, {}, [](const auto& each) { return each.second; })->first;

  std::map<std::int64_t, std::int64_t> chain_ending_at;
  std::int64_t longest = 0;
  std::int64_t first = 0;
  for (const std::int64_t step : steps) {
    const auto before = chain_ending_at.find(step - period);
    const std::int64_t length = before == chain_ending_at.end() ? 1 : before->second + 1;
    chain_ending_at[step] = length;
    if (length > longest) std::tie(longest, first) = std::pair(length, step - (length - 1) * period);
  }
  if (longest < (period < kShortPeriod ? kRepeatsOfAShortPeriod : kRepeatsOfAPeriod) ||
      3 * longest < 2 * std::ssize(steps))
    return;
  findings.push_back(
      {.id = FindingId::periodic_skips, .step = first, .details = PeriodicSkips{period, longest}});
}

void find_scheduler_on_skips(const Run& run, Findings& findings) {
  for (const Rank& rank : run.ranks) {
    std::set<std::pair<std::int64_t, int>> skipped;
    std::map<int, std::int64_t> updates;
    std::map<int, std::int64_t> ticks;
    for (const SchedulerTick& tick : rank.numerics.scheduler_ticks) ++ticks[tick.scaler];
    for (const Update& update : rank.updates) {
      ++updates[update.scaler];
      if (update.step && update.outcome == Outcome::skipped) skipped.emplace(*update.step, update.scaler);
    }
    std::vector<std::int64_t> wasted;
    for (const SchedulerTick& tick : rank.numerics.scheduler_ticks) {
      // A schedule by epochs is right to advance, however the epoch's last step ended.
      const bool by_steps = 2 * ticks[tick.scaler] > updates[tick.scaler];
      if (by_steps && skipped.contains({tick.step, tick.scaler})) wasted.push_back(tick.step);
    }
    if (wasted.empty()) continue;
    const std::int64_t all = std::ssize(rank.numerics.scheduler_ticks);
    const bool matters =
        std::ssize(wasted) >= kSearchSteps && share(std::ssize(wasted), all) > kWastedScheduleShare;
    findings.push_back({.id = FindingId::scheduler_on_skips,
                        .severity = matters ? Severity::warning : Severity::info,
                        .step = wasted.front(),
                        .details = SchedulerOnSkips{all, std::ssize(wasted)}});
    return;
  }
}

void find_never_updated(const Run& run, const AmpResult& amp, Findings& findings) {
  const auto add = [&](Severity severity, FindingDetails details) {
    findings.push_back({.id = FindingId::never_updated, .severity = severity, .details = std::move(details)});
  };
  const auto named = [&amp](int scaler) {
    return amp.scalers.size() > 1 ? std::optional(scaler) : std::nullopt;
  };
  for (const ScalerResult& scaler : amp.scalers) {
    if (scaler.applied != 0 || scaler.unknown > 0 || scaler.skipped < kStepsAllSkipped) continue;
    const bool collapsed = scaler.verdict == AmpVerdict::collapsed;
    return add(collapsed ? Severity::critical : Severity::warning,
               AllStepsSkipped{named(scaler.scaler), scaler.skipped, !collapsed && scaler.final_scale});
  }
  if (run.notes.has("optimizer_never_ran")) return add(Severity::critical, OptimizerNeverRan{});
  // A rank of a sharded or pipelined model may hold only frozen weights, so one change anywhere counts.
  std::map<int, std::set<std::int64_t>> unchanged;
  std::set<int> changed;
  for (const Rank& rank : run.ranks) {
    for (const Update& update : rank.updates) {
      if (update.weights_changed == true) changed.insert(update.scaler);
      if (update.weights_changed == false && update.step) unchanged[update.scaler].insert(*update.step);
    }
  }
  for (const auto& [scaler, steps] : unchanged) {
    if (changed.contains(scaler) || std::ssize(steps) < kLastingStreak) continue;
    return add(Severity::critical, WeightsUnchanged{named(scaler), std::ssize(steps)});
  }
}

void find_divergence(const Run& run, Findings& findings) {
  std::map<std::int64_t, std::map<std::string, std::vector<RankNumber>>> by_step;
  std::set<std::int64_t> objected;
  for (const Rank& rank : run.ranks) {
    for (const Checksum& checksum : rank.numerics.checksums) {
      if (checksum.agrees == true) continue;
      by_step[checksum.step][checksum.value].push_back(rank.number);
      if (checksum.agrees == false) objected.insert(checksum.step);
    }
  }
  const auto first = std::ranges::find_if(
      by_step, [&](const auto& each) { return each.second.size() > 1 || objected.contains(each.first); });
  if (first == by_step.end()) return;
  RanksDiverged details;
  for (const auto& [value, ranks] : first->second) {
    if (details.first_few.size() < kMostShown) details.first_few.push_back({value, ranks});
  }
  Finding finding{.id = FindingId::ranks_diverged, .step = first->first, .details = details};
  // Only a lone rank against several that agree can be named.
  if (first->second.size() == 2) {
    const auto [few, many] = std::minmax(first->second.begin()->second, first->second.rbegin()->second,
                                         [](const auto& a, const auto& b) { return a.size() < b.size(); });
    if (few.size() == 1 && many.size() > 1) finding.rank = few.front();
  }
  findings.push_back(std::move(finding));
}

}  // namespace

Findings find_update_trouble(const Figures& figures) {
  const Run& run = figures.run;
  const AmpResult& amp = figures.amp;
  Findings findings;
  find_disagreement(run, findings);
  for (const ScalerResult& scaler : amp.scalers) {
    // A log that shows only every tenth step shows only skips with that period.
    if (scaler.unknown == 0 || !run.traced_ranks().empty()) find_period(amp, scaler.scaler, findings);
  }
  find_scheduler_on_skips(run, findings);
  find_never_updated(run, amp, findings);
  find_divergence(run, findings);
  return findings;
}

}  // namespace ampscope
