#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "analyzers/amp_findings.hpp"
#include "analyzers/statistics.hpp"
#include "analyzers/units.hpp"

namespace ampscope {
namespace {

std::string ranks_text(const std::vector<int>& ranks) {
  constexpr std::size_t kMost = 8;
  const auto last = ranks.begin() + static_cast<std::ptrdiff_t>(std::min(ranks.size(), kMost));
  return fmt::format("rank{} {}{}", ranks.size() == 1 ? "" : "s", fmt::join(ranks.begin(), last, ", "),
                     ranks.size() > kMost ? fmt::format(" and {} more", ranks.size() - kMost) : "");
}

void find_disagreement(const Run& run, Findings& findings) {
  using Attempt = std::tuple<std::int64_t, int, int>;  // step, attempt, scaler
  struct Sides {
    std::vector<int> applied;
    std::vector<int> skipped;
  };
  const auto each_decision = [&run](auto visit) {
    for (const Rank& rank : run.ranks) {
      for (const Update& update : rank.updates) {
        if (rank.is_traced() && update.step && update.outcome != Outcome::unknown)
          visit(Attempt{*update.step, update.attempt, update.scaler}, rank.rank,
                update.outcome == Outcome::applied);
      }
    }
  };
  std::map<Attempt, Sides> attempts;
  each_decision([&](const Attempt& attempt, int /*rank*/, bool applied) {
    if (!applied) attempts[attempt];
  });
  each_decision([&](const Attempt& attempt, int rank, bool applied) {
    if (const auto found = attempts.find(attempt); found != attempts.end())
      (applied ? found->second.applied : found->second.skipped).push_back(rank);
  });
  std::erase_if(attempts, [](const auto& each) {
    return each.second.applied.empty() || each.second.applied == each.second.skipped;
  });
  if (attempts.empty()) return;

  const auto& [first, sides] = *attempts.begin();
  Finding finding{
      .id = "skip_disagreement",
      .severity = Severity::critical,
      .rank = (sides.skipped.size() <= sides.applied.size() ? sides.skipped : sides.applied).front(),
      .message =
          fmt::format("Ranks disagree on whether to skip {}, first at step {}. Their weights drift apart, "
                      "or one waits in a collective that another never enters.",
                      counted(std::ssize(attempts), "update"), std::get<0>(first)),
      .advice =
          "Allreduce found_inf before deciding, as ShardedGradScaler does, or check the gradients only "
          "after their allreduce.",
      .step = std::get<0>(first)};
  constexpr std::size_t kMostShown = 5;
  for (const auto& [attempt, each] : attempts) {
    if (finding.evidence.size() == kMostShown) break;
    finding.evidence.push_back(fmt::format("Step {}: {} skipped, and {} applied it.", std::get<0>(attempt),
                                           ranks_text(each.skipped), ranks_text(each.applied)));
  }
  findings.push_back(std::move(finding));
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
  // Short gaps repeat by chance.
  if (longest < (period < 8 ? 6 : 4) || 3 * longest < 2 * std::ssize(steps)) return;
  findings.push_back(
      {.id = "periodic_skips",
       .severity = Severity::warning,
       .message =
           fmt::format("An overflow comes every {} steps, {} times in a row from step {}. Whatever only "
                       "those steps would teach is lost.",
                       period, longest, first),
       .advice =
           fmt::format("Look for a loss term or a batch that comes every {} steps. Give it a scaler of its "
                       "own, or compute it in fp32.",
                       period),
       .step = first});
}

void find_scheduler_on_skips(const Run& run, Findings& findings) {
  for (const Rank& rank : run.ranks) {
    std::set<std::pair<std::int64_t, int>> skipped;
    std::map<int, std::int64_t> updates;
    std::map<int, std::int64_t> ticks;
    for (const SchedulerTick& tick : rank.scheduler_ticks) ++ticks[tick.scaler];
    for (const Update& update : rank.updates) {
      ++updates[update.scaler];
      if (update.step && update.outcome == Outcome::skipped) skipped.emplace(*update.step, update.scaler);
    }
    std::vector<std::int64_t> wasted;
    for (const SchedulerTick& tick : rank.scheduler_ticks) {
      // A schedule by epochs is right to advance, however the epoch's last step ended.
      const bool by_steps = 2 * ticks[tick.scaler] > updates[tick.scaler];
      if (by_steps && skipped.contains({tick.step, tick.scaler})) wasted.push_back(tick.step);
    }
    if (wasted.empty()) continue;
    // Nearly every loop does this during the first search for a scale, at no real cost.
    const std::int64_t all = std::ssize(rank.scheduler_ticks);
    const bool matters = wasted.size() >= 20 && share(std::ssize(wasted), all) > 0.05;
    findings.push_back(
        {.id = "scheduler_on_skips",
         .severity = matters ? Severity::warning : Severity::info,
         .message =
             fmt::format("The learning-rate schedule advanced {}, {} of them on skipped steps, so it runs "
                         "ahead of the weights.",
                         counted(all, "time"), wasted.size()),
         .advice = "Call scheduler.step() only if scaler.get_scale() did not fall in scaler.update().",
         .step = wasted.front()});
    return;
  }
}

void find_never_updated(const Run& run, const AmpResult& amp, Findings& findings) {
  const auto add = [&](Severity severity, std::string message, std::string advice) {
    findings.push_back({.id = "never_updated",
                        .severity = severity,
                        .message = std::move(message),
                        .advice = std::move(advice)});
  };
  constexpr std::int64_t kEnoughSteps = 5;
  for (const ScalerResult& scaler : amp.scalers) {
    if (scaler.applied != 0 || scaler.unknown > 0 || scaler.skipped < kEnoughSteps) continue;
    const bool collapsed = scaler.verdict == AmpVerdict::collapsed;
    return add(collapsed ? Severity::critical : Severity::warning,
               fmt::format("No step{} was applied: all {} were skipped.",
                           amp.scalers.size() > 1 ? fmt::format(" of scaler {}", scaler.scaler) : "",
                           scaler.skipped),
               collapsed || !scaler.final_scale
                   ? "Cure the first overflow. `ampscope record --locate-overflow` says where it begins."
                   : "Start from a lower loss scale, or record more steps to see whether the search ends.");
  }
  if (run.notes.by_id().contains("optimizer_never_ran")) {
    return add(Severity::critical,
               "The weights are never updated: backward passes ran, but no optimizer did.",
               "Check that the loop reaches optimizer.step().");
  }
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
    if (changed.contains(scaler) || steps.size() < 3) continue;
    return add(
        Severity::critical,
        fmt::format("The optimizer{} ran, but a sample of its weights stayed the same in all {} checked.",
                    amp.scalers.size() > 1 ? fmt::format(" of scaler {}", scaler) : "",
                    counted(std::ssize(steps), "step")),
        "Check that it was given this model's parameters, that the learning rate is above 0, and that "
        "the weights' type is fine enough for so small an update.");
  }
}

void find_divergence(const Run& run, Findings& findings) {
  std::map<std::int64_t, std::map<std::string, std::vector<int>>> by_step;
  std::set<std::int64_t> objected;
  for (const Rank& rank : run.ranks) {
    for (const Checksum& checksum : rank.checksums) {
      if (checksum.agrees == true) continue;
      by_step[checksum.step][checksum.value].push_back(rank.rank);
      if (checksum.agrees == false) objected.insert(checksum.step);
    }
  }
  const auto first = std::ranges::find_if(
      by_step, [&](const auto& each) { return each.second.size() > 1 || objected.contains(each.first); });
  if (first == by_step.end()) return;
  Finding finding{.id = "ranks_diverged",
                  .severity = Severity::critical,
                  .message = fmt::format("The ranks' weights differ after step {}.", first->first),
                  .advice =
                      "Look for an update that only some ranks make, or a gradient that is used before its "
                      "allreduce has ended.",
                  .step = first->first};
  constexpr std::size_t kMostShown = 5;
  for (const auto& [value, ranks] : first->second) {
    if (finding.evidence.size() < kMostShown)
      finding.evidence.push_back(fmt::format("The checksum is {} on {}.", value, ranks_text(ranks)));
  }
  // Only a lone rank against several that agree can be named.
  if (first->second.size() == 2) {
    const auto [few, many] = std::minmax(first->second.begin()->second, first->second.rbegin()->second,
                                         [](const auto& a, const auto& b) { return a.size() < b.size(); });
    if (few.size() == 1 && many.size() > 1) finding.rank = few.front();
  }
  findings.push_back(std::move(finding));
}

}  // namespace

void add_update_findings(const Run& run, const AmpResult& amp, Findings& findings) {
  find_disagreement(run, findings);
  for (const ScalerResult& scaler : amp.scalers) find_period(amp, scaler.scaler, findings);
  find_scheduler_on_skips(run, findings);
  find_never_updated(run, amp, findings);
  find_divergence(run, findings);
}

}  // namespace ampscope
