#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "analyzers/diagnosis/diagnoses.hpp"

namespace ampscope {
namespace {

using Losses = std::vector<RankLoss>;

std::optional<Cause> as_side(std::optional<Cause> cause) {
  return cause == Cause::host || cause == Cause::device || cause == Cause::communication ? cause
                                                                                         : std::nullopt;
}

/// Where the time goes to communication, any host's port may be at fault.
Losses on_every_host(const Run& run, RankLoss loss) {
  Losses losses;
  std::set<std::string> hosts;
  for (const Rank& rank : run.traced_ranks()) {
    loss.rank = &rank;
    if (hosts.insert(rank.traced->host).second) losses.push_back(loss);
  }
  return losses;
}

Losses of_straggler(const Finding& finding, const Run& run) {
  if (finding.cause == Cause::uneven_batches || finding.cause == Cause::expert_load) return {};
  const Rank* rank = run.find_traced(*finding.rank);
  const auto steps = std::ranges::count(rank->steps, false, &Step::warm_up);
  return {{.rank = rank,
           .is_affected = [](const Step& /*step*/) { return true; },
           .time = *finding.cost * steps,
           .side = as_side(finding.cause)}};
}

Losses of_slowdown(const Finding& finding, const Slowdown& slowdown, const Run& run) {
  if (finding.cause == Cause::data) return {};
  RankLoss loss{.is_affected =
                    [&slowdown](const Step& step) {
                      return step.number >= slowdown.first_step &&
                             (!slowdown.recovered_at || step.number < *slowdown.recovered_at);
                    },
                .is_usual = [&slowdown](const Step& step) { return step.number < slowdown.first_step; },
                .time = slowdown.time,
                .side = as_side(slowdown.growth.side)};
  if (loss.side == Cause::communication) return on_every_host(run, loss);
  Losses losses;
  for (const Rank& rank : run.traced_ranks()) {
    loss.rank = &rank;
    // Steps without detail do not show whose time has grown.
    if (slowdown.ranks.empty() || std::ranges::count(slowdown.ranks, rank.number) > 0) losses.push_back(loss);
  }
  return losses;
}

Losses of_stalls(const Finding& finding, const Stalls& stalls, const Figures& figures) {
  if (finding.cause != Cause::unknown) return {};
  const Run& run = figures.run;
  struct Stalled {
    std::set<std::int64_t> steps;
    Nanoseconds time = 0;
  };
  std::map<std::optional<RankNumber>, Stalled> by_rank;
  const bool is_communication = stalls.side == Cause::communication;
  for (const AccountedStep& step : figures.run_time->steps) {
    if (!step.is_slow || step.warm_up || step.cause != Cause::unknown) continue;
    Stalled& own = by_rank[is_communication ? std::nullopt : step.rank];
    own.steps.insert(step.number);
    own.time += step.excess;
  }
  Losses losses;
  for (const auto& [number, own] : by_rank) {
    const auto is_stalled = [steps = std::make_shared<const std::set<std::int64_t>>(own.steps)](
                                const Step& step) { return steps->contains(step.number); };
    const RankLoss loss{.rank = number ? run.find_traced(*number) : nullptr,
                        .is_affected = is_stalled,
                        .is_usual = std::not_fn(is_stalled),
                        .time = own.time,
                        .side = as_side(stalls.side)};
    if (is_communication) return on_every_host(run, loss);
    if (loss.rank != nullptr) losses.push_back(loss);
  }
  return losses;
}

/// One sick machine holds up all ranks. But stalls on several ranks are each a part of the loss, and most of
/// it must have one cause.
void explain(Finding& finding, const Losses& losses, const Run& run) {
  std::map<std::optional<Cause>, std::vector<MachineTrouble>> by_cause;
  std::map<std::optional<Cause>, Nanoseconds> times;
  for (const RankLoss& loss : losses) {
    if (auto found = machine_behind(run, loss)) {
      times[found->cause] += loss.time;
      by_cause[found->cause].push_back(std::move(*found));
    }
  }
  if (const auto clear = by_cause.find(std::nullopt);
      clear != by_cause.end() && clear->second.size() == losses.size())
    finding.machine = clear->second.front();
  times.erase(std::nullopt);
  if (times.empty()) return;
  const auto [cause, time] =
      *std::ranges::max_element(times, {}, [](const auto& each) { return each.second; });
  if (finding.id == FindingId::stalls && share(time, *finding.run_cost) < thresholds::kMachineExplains)
    return;
  std::set<std::string> hosts;
  for (const MachineTrouble& each : by_cause[cause]) hosts.insert(each.host);
  finding.hosts.assign(hosts.begin(), hosts.end());
  finding.machine = by_cause[cause].front();
  // The steps may not show whose time has grown. A port is its whole host's.
  if (!finding.rank && by_cause[cause].size() == 1 && cause != Cause::port_errors)
    finding.rank = finding.machine->rank;
  finding.side = std::exchange(finding.cause, cause);
}

}  // namespace

Findings with_machines(Findings findings, const Figures& figures) {
  const Run& run = figures.run;
  if (std::ranges::all_of(run.ranks, [](const Rank& rank) { return rank.machine.empty(); })) return findings;
  for (Finding& each : findings) {
    if (each.id == FindingId::straggler) {
      explain(each, of_straggler(each, run), run);
    } else if (const auto* slower = std::get_if<SlowerPace>(&each.details)) {
      explain(each, of_slowdown(each, slower->slowdown, run), run);
    } else if (const auto* stalls = std::get_if<Stalls>(&each.details)) {
      explain(each, of_stalls(each, *stalls, figures), run);
    } else if (const auto fault = each.id == FindingId::rank_failed ? failed_hardware(run) : std::nullopt;
               fault && fault->cause == each.cause) {
      each.machine = fault;
      if (fault->cause == Cause::gpu_hardware) each.rank = fault->rank;
    }
  }
  return findings;
}

}  // namespace ampscope
