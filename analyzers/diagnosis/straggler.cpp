

#include <algorithm>
#include <cmath>
#include <map>

#include "analyzers/base/statistics.hpp"
#include "analyzers/diagnosis/diagnoses.hpp"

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

void count_arrivals(const Run& run, const Rank& rank, Straggler& details) {
  for (const Collective& collective : rank.collectives) {
    if (!collective.match || !synchronises_ranks(collective.op)) continue;
    ++details.matched;
    if (run.wait_in(collective) == 0) ++details.arrived_last;
  }
}

Finding describe(const Run& run, const Candidate& late, const Candidate& usual,
                 const std::vector<Nanoseconds>& leads, double cost, double threshold) {
  Straggler details{
      .host = late.rank->traced->host,
      .late_steps = std::ranges::count_if(
          leads, [=](Nanoseconds lead) { return static_cast<double>(lead) > std::max(threshold, cost / 2); }),
      .steps = std::ssize(leads),
      .too_few_steps = leads.size() < kEnoughSteps,
      .usual_rank = usual.rank->number,
      .exposed = std::llround(late.mean_exposed),
      .usual_exposed = std::llround(usual.mean_exposed)};
  count_arrivals(run, *late.rank, details);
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
    details.phase_time = std::llround(late.mean_of(time));
    details.usual_phase_time = std::llround(usual.mean_of(time));
  }
  return {.id = FindingId::straggler,
          .severity = leads.size() >= 3 ? Severity::warning : Severity::info,
          .rank = late.rank->number,
          .cost = std::llround(cost),
          .phase = worst,
          .details = details};
}

/// A stage with more work than the others is no straggler.
bool is_a_stages_own_work(const Figures& figures, const Finding& late) {
  const bool in_passes = !late.phase || late.phase == Phase::forward || late.phase == Phase::backward;
  return in_passes && figures.pipeline && figures.pipeline->bubble_share;
}

}  // namespace

Findings find_stragglers(const Figures& figures) {
  const Run& run = figures.run;
  std::vector<Candidate> ranks = comparable_ranks(run);
  if (ranks.size() < 2 || ranks.front().steps.empty()) return {};
  std::ranges::stable_sort(ranks, {}, &Candidate::mean_exposed);
  const Candidate& usual = ranks[(ranks.size() + 1) / 2];
  const double step_time = usual.mean_of([](const Step& step) { return step.time.length(); });
  // Ranks that share a CPU's cores differ more by nature than ranks with a GPU each.
  const double threshold =
      usual.rank->main_lane()->device ? 0.05 * step_time : std::max(0.1 * step_time, 1e6);

  Findings findings;
  constexpr std::size_t kMostNamed = 3;
  for (std::size_t index = 0; index < kMostNamed && &ranks[index] != &usual; ++index) {
    const Candidate& late = ranks[index];
    std::vector<Nanoseconds> leads(late.exposed.size());
    std::ranges::transform(usual.exposed, late.exposed, leads.begin(), std::minus());
    const double cost = leads.size() < kEnoughSteps ? static_cast<double>(*median(leads)) : mean(leads);
    if (cost < threshold || !is_habit(leads, threshold, step_time)) continue;
    Finding finding = describe(run, late, usual, leads, cost, threshold);
    if (!is_a_stages_own_work(figures, finding)) findings.push_back(std::move(finding));
    // With so few steps, only the rank that all others wait for stands out.
    if (leads.size() < kEnoughSteps) break;
  }
  // The simulation takes all late ranks out at once.
  if (findings.size() == 1) findings[0].gain = predicted_gain(figures, {.without_straggler = true});
  return findings;
}

}  // namespace ampscope
