#include "analyzers/compare/cost.hpp"

#include <algorithm>

#include "analyzers/measure/job_steps.hpp"

namespace ampscope {
namespace {

/// Whether slow steps come at a fixed interval, as with checkpoints that nothing marks.
bool is_regular(const std::vector<const AccountedStep*>& steps) {
  if (steps.size() < 3) return false;
  std::vector<std::int64_t> intervals;
  for (std::size_t index = 1; index < steps.size(); ++index)
    intervals.push_back(steps[index]->number - steps[index - 1]->number);
  const auto [shortest, longest] = std::ranges::minmax(intervals);
  return shortest > 1 && longest - shortest <= shortest / 5;
}

/// The slow steps that the job's schedule makes. Their number is no matter of chance.
std::vector<const AccountedStep*> scheduled_pauses(const RunTime& run_time) {
  std::vector<const AccountedStep*> planned;
  std::vector<const AccountedStep*> others;
  Nanoseconds longest = 0;
  for (const AccountedStep& step : run_time.steps) {
    if (step.warm_up || !step.is_slow) continue;
    const bool is_planned = step.cause == Cause::checkpoint || step.cause == Cause::evaluation;
    (is_planned ? planned : others).push_back(&step);
    if (!is_planned) longest = std::max(longest, step.excess);
  }
  // Hiccups between the long pauses must not hide their pattern.
  std::erase_if(others, [longest](const AccountedStep* step) { return step->excess < longest / 3; });
  if (is_regular(others)) planned.insert(planned.end(), others.begin(), others.end());
  return planned;
}

/// Each step's count against the mean steady step's, where the ranks give one.
std::map<std::int64_t, double> relative_counts(const Run& run, std::optional<std::int64_t> Usage::* count) {
  struct Sum {
    double total = 0;
    int terms = 0;
  };
  std::map<std::int64_t, Sum> by_step;
  Sum steady;
  for (const Rank& rank : run.ranks) {
    for (std::size_t step = 0; step < rank.usage.size(); ++step) {
      const std::optional<std::int64_t> own = rank.usage[step].*count;
      if (!own) continue;
      const auto add_to = [&own](Sum& sum) { sum = {sum.total + static_cast<double>(*own), sum.terms + 1}; };
      add_to(by_step[rank.steps[step].number]);
      if (rank.steps[step].steady) add_to(steady);
    }
  }
  std::map<std::int64_t, double> relative;
  for (const auto& [number, sum] : by_step) {
    if (steady.total > 0) relative[number] = share(sum.total, sum.terms) / share(steady.total, steady.terms);
  }
  return relative;
}

std::optional<double> samples_in_a_step(const Figures& figures) {
  if (figures.run.job.samples_per_step) return figures.run.job.samples_per_step;
  const std::optional<double> rate = figures.throughput.samples_per_second;
  const StepSummary& summary = figures.summary;
  if (!rate) return std::nullopt;
  return *rate * share(figures.run_time->steady_time, summary.steps - summary.warm_up - summary.sampled) /
         1e9;
}

}  // namespace

Costs costs_of(const Figures& figures) {
  if (!figures.run_time || figures.run_time->steps_after_warm_up == 0) return {};
  const RunTime& run_time = *figures.run_time;
  std::map<std::int64_t, Nanoseconds> scheduled;
  for (const AccountedStep* step : scheduled_pauses(run_time))
    scheduled[step->number] = std::clamp<Nanoseconds>(step->excess, 0, step->time);

  Ledger ledger;
  std::vector<std::int64_t> numbers;
  Nanoseconds after_the_last = run_time.working_time;
  for (const JobStep& step : find_job_steps(figures.run).steps) {
    if (step.warm_up) continue;
    const auto pause = scheduled.find(step.number);
    const Nanoseconds paused = pause != scheduled.end() ? pause->second : 0;
    if (paused > 0) ledger.scheduled.push_back(static_cast<double>(paused));
    ledger.steps.push_back({static_cast<double>(step.time - paused), step.skipped ? 0.0 : 1.0});
    numbers.push_back(step.number);
    after_the_last -= step.time;
  }
  if (after_the_last > 0) ledger.scheduled.push_back(static_cast<double>(after_the_last));

  Costs costs{.applies_nothing = std::ranges::all_of(
                  ledger.steps, [](const Ledger::Entry& step) { return step.units == 0; })};
  const auto add = [&](CostUnit unit, std::optional<double> in_a_step,
                       const std::map<std::int64_t, double>& relative) {
    if (!(in_a_step > 0)) return;
    Ledger counted = ledger;
    for (std::size_t index = 0; index < numbers.size(); ++index) {
      const auto own = relative.find(numbers[index]);
      counted.steps[index].units *= *in_a_step * (own != relative.end() ? own->second : 1);
    }
    if (const auto estimate = estimate_cost(counted)) costs.by_unit[unit] = *estimate;
  };
  const Throughput& throughput = figures.throughput;
  add(CostUnit::token, throughput.tokens_per_step.value_or(0) * (1 - throughput.padding_share.value_or(0)),
      relative_counts(figures.run, &Usage::tokens));
  add(CostUnit::sample, samples_in_a_step(figures), relative_counts(figures.run, &Usage::samples));
  add(CostUnit::step, 1, {});
  return costs;
}

}  // namespace ampscope
