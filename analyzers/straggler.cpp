#include "analyzers/straggler.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "analyzers/matching.hpp"
#include "analyzers/statistics.hpp"
#include "analyzers/units.hpp"

namespace ampscope {
namespace {

/// Below this many steps there is no telling a habit from chance by statistics.
constexpr std::size_t kEnoughSteps = 8;

/// A rank's steady steps that every compared rank has.
struct Candidate {
  const Rank* rank = nullptr;
  std::vector<std::size_t> steps;
  std::vector<Nanoseconds> exposed;
  double mean_exposed = 0;

  double mean_of(auto part) const {
    double sum = 0;
    for (const std::size_t step : steps) sum += static_cast<double>(part(rank->steps[step]));
    return sum / static_cast<double>(steps.size());
  }
};

std::vector<Candidate> comparable_ranks(const Run& run) {
  std::vector<Candidate> candidates;
  std::map<std::int64_t, std::size_t> ranks_with_step;
  const auto counts = [](const Rank& rank, std::size_t step) {
    const auto split = rank.split_of(step);
    return rank.steps[step].steady && split && split->comm() > 0;
  };
  for (const Rank& rank : run.ranks) {
    bool any = false;
    for (std::size_t step = 0; step < rank.steps.size(); ++step) {
      if (!counts(rank, step)) continue;
      ++ranks_with_step[rank.steps[step].number];
      any = true;
    }
    if (any) candidates.push_back({&rank});
  }
  for (Candidate& candidate : candidates) {
    const Rank& rank = *candidate.rank;
    for (std::size_t step = 0; step < rank.steps.size(); ++step) {
      if (!counts(rank, step) || ranks_with_step[rank.steps[step].number] < candidates.size()) continue;
      candidate.steps.push_back(step);
      candidate.exposed.push_back(rank.split_of(step)->exposed_comm);
    }
    candidate.mean_exposed = mean(candidate.exposed);
  }
  return candidates;
}

/// Whether the leads, one a step, are more than chance.
bool is_habit(const std::vector<Nanoseconds>& leads, double threshold, double step_time) {
  const auto beyond = [&leads](double limit, int sign) {
    return static_cast<std::size_t>(std::ranges::count_if(
        leads, [=](Nanoseconds lead) { return static_cast<double>(sign * lead) > limit; }));
  };
  if (leads.size() < kEnoughSteps) return 4 * beyond(threshold, 1) >= 3 * leads.size();
  const double average = mean(leads);
  double squares = 0;
  for (const Nanoseconds lead : leads) squares += std::pow(static_cast<double>(lead) - average, 2);
  const auto count = static_cast<double>(leads.size());
  if (average > 3.5 * std::sqrt(squares / (count - 1) / count)) return true;
  // A few long stalls, nearly all on this rank.
  return beyond(step_time, 1) >= 3 && beyond(step_time, 1) > 4 * beyond(step_time, -1);
}

std::string arrival_evidence(const Run& run, const Rank& rank) {
  std::int64_t matched = 0;
  std::int64_t last = 0;
  for (const Collective& collective : rank.collectives) {
    const Match* match = run.match_of(collective);
    if (match == nullptr || match->members.size() < 2 || !synchronises_ranks(collective.op)) continue;
    ++matched;
    if (run.wait_in(collective) == 0) ++last;
  }
  return matched == 0 ? ""
                      : fmt::format("It was the last to arrive in {} of {}.", last,
                                    counted(matched, "matched collective"));
}

std::string advice_for(std::optional<Phase> phase, const Rank& rank) {
  const std::string where = rank.process.host.empty() ? "its machine" : rank.process.host;
  if (!phase)
    return fmt::format(
        "Compare its timeline with another rank's (`ampscope export`), and check the load on {}.", where);
  switch (*phase) {
    case Phase::data:
      return fmt::format("Check its shard, its data loader's workers, and the storage and free cores of {}.",
                         where);
    case Phase::optimizer:
      return "Check whether it holds more of the optimizer's state, or waits for the GPU in clipping or "
             "logging.";
    case Phase::outside:
      return "Move what only it does between steps (logging, checkpoints, garbage collection) off the "
             "training thread.";
    default:
      return fmt::format("Check whether its batches are larger, and whether {} is throttled or shared.",
                         where);
  }
}

Finding describe(const Run& run, const Candidate& late, const Candidate& usual,
                 const std::vector<Nanoseconds>& leads, double cost, double threshold) {
  Finding finding{.id = "straggler",
                  .severity = leads.size() >= 3 ? Severity::warning : Severity::info,
                  .rank = late.rank->rank,
                  .cost = std::llround(cost)};
  std::optional<Phase> worst;
  double worst_excess = cost / 3;
  for (std::size_t phase = 0; phase < kPhaseCount && late.rank->has_phases; ++phase) {
    const auto time = [phase](const Step& step) { return step.phases.times[phase]; };
    const double excess = late.mean_of(time) - usual.mean_of(time);
    // In a trace that marks only some phases, the rest of the step is not known to be outside it.
    const bool known =
        static_cast<Phase>(phase) != Phase::outside || late.rank->step_source == StepSource::annotations;
    if (excess <= worst_excess || !known) continue;
    worst = static_cast<Phase>(phase);
    worst_excess = excess;
    finding.evidence = {fmt::format("Its {} phase takes {} a step, against {} on rank {}.", name_of(*worst),
                                    duration_text(std::llround(late.mean_of(time))),
                                    duration_text(std::llround(usual.mean_of(time))), usual.rank->rank)};
  }
  finding.phase = worst ? name_of(*worst) : "unknown";
  const auto often = std::ranges::count_if(
      leads, [=](Nanoseconds lead) { return static_cast<double>(lead) > std::max(threshold, cost / 2); });
  finding.message =
      fmt::format("Rank {} is late in {} of {}{}, and the others wait for it.", late.rank->rank, often,
                  counted(std::ssize(leads), "step"),
                  !worst ? ""
                  : worst == Phase::outside
                      ? ", between steps"
                      : fmt::format(", in {}", worst == Phase::data ? "data loading" : name_of(*worst)));
  finding.evidence.push_back(
      fmt::format("It has {} of exposed comm a step, against {} on rank {}, so the network is not the cause.",
                  duration_text(std::llround(late.mean_exposed)),
                  duration_text(std::llround(usual.mean_exposed)), usual.rank->rank));
  if (std::string arrivals = arrival_evidence(run, *late.rank); !arrivals.empty())
    finding.evidence.push_back(std::move(arrivals));
  if (leads.size() < kEnoughSteps)
    finding.evidence.emplace_back("So few steps cannot show that it is always this rank.");
  finding.advice = advice_for(worst, *late.rank);
  return finding;
}

}  // namespace

void add_straggler_findings(const Run& run, Findings& findings) {
  std::vector<Candidate> ranks = comparable_ranks(run);
  if (ranks.size() < 2 || ranks.front().steps.empty()) return;
  std::ranges::stable_sort(ranks, {}, &Candidate::mean_exposed);
  const Candidate& usual = ranks[(ranks.size() + 1) / 2];
  const double step_time = usual.mean_of([](const Step& step) { return step.time.length(); });
  // Ranks that share a CPU's cores differ more by nature than ranks with a GPU each.
  const double threshold =
      usual.rank->main_lane()->device ? 0.05 * step_time : std::max(0.1 * step_time, 1e6);

  constexpr std::size_t kMostNamed = 3;
  for (std::size_t index = 0; index < kMostNamed && &ranks[index] != &usual; ++index) {
    const Candidate& late = ranks[index];
    std::vector<Nanoseconds> leads(late.exposed.size());
    std::ranges::transform(usual.exposed, late.exposed, leads.begin(), std::minus());
    const double cost = leads.size() < kEnoughSteps ? static_cast<double>(*median(leads)) : mean(leads);
    if (cost < threshold || !is_habit(leads, threshold, step_time)) continue;
    findings.push_back(describe(run, late, usual, leads, cost, threshold));
    // With so few steps, only the rank that all others wait for stands out.
    if (leads.size() < kEnoughSteps) break;
  }
}

}  // namespace ampscope
