// Sweeps with --until-decided on a made-up machine whose speed drifts.
#pragma once

#include <cmath>
#include <random>

#include "analyzers/compare/comparison.hpp"
#include "analyzers/compare/rounds.hpp"

namespace ampscope::testing {

/// All of these are in logarithms of time, so 0.01 is 1%.
struct Machine {
  double noise = 0.01;   ///< Of each run by itself.
  double wander = 0;     ///< The standard deviation of a speed that changes slowly.
  double memory = 0.95;  ///< The correlation of that speed from one job to the next.
  double slope = 0;      ///< By which each job is slower than the one before.
};

struct SweepResult {
  Comparison comparison;
  int rounds = 0;

  bool calls_any_different() const {
    return std::ranges::any_of(comparison.runs, [](const ComparedRun& run) {
      return run.verdict == RatioVerdict::faster || run.verdict == RatioVerdict::slower;
    });
  }
};

/// `factors` are the configurations' true times.
inline SweepResult simulate_sweep(std::mt19937& random, const Machine& machine,
                                  const std::vector<double>& factors, int most_rounds = 30) {
  std::normal_distribution<double> normal;
  double speed = machine.wander * normal(random);
  int jobs = 0;
  std::vector<Contender> contenders(factors.size());
  std::vector<std::size_t> running(factors.size());
  std::iota(running.begin(), running.end(), 0);
  const Judging judging{.sequential = true};
  for (int round = 1;; ++round) {
    for (std::size_t turn = 0; turn < running.size(); ++turn) {
      const std::size_t index = running[(turn + static_cast<std::size_t>(round) - 1) % running.size()];
      speed = machine.memory * speed +
              machine.wander * std::sqrt(1 - machine.memory * machine.memory) * normal(random);
      const Estimate estimate{
          std::log(1e8 * factors[index]) + speed + machine.slope * jobs++ + machine.noise * normal(random), 0,
          9};
      contenders[index].runs.push_back(
          {.estimate = estimate, .costs = {{{CostUnit::step, estimate}}}, .round = round});
    }
    if (round < 3) continue;
    const std::vector<Standing> standings = standings_of(contenders, judging);
    std::erase_if(running, [&](std::size_t index) { return standings[index] == Standing::dropped; });
    const bool is_open =
        std::ranges::any_of(running, [&](std::size_t index) { return standings[index] == Standing::open; });
    if (!is_open || round == most_rounds) return {compare_runs(contenders, judging), round};
  }
}

}  // namespace ampscope::testing
