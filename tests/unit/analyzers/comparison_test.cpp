#include <fmt/format.h>
#include <gtest/gtest.h>

#include "support/scripted_run.hpp"
#include "support/simulated_sweep.hpp"

namespace ampscope::testing {
namespace {

/// One rank on a CPU. Step 0 is warm-up, and 40 follow.
struct Loop {
  Nanoseconds step = 100 * kMs;
  int tokens = 0;
  double padding = 0;
  int samples = 0;
  Nanoseconds pause = 0;  ///< In every tenth step.
  const char* pause_mark = "checkpoint";
  int skips_every = 0;

  Contender operator()() const {
    ScriptedRun script(1);
    ScriptedRank& rank = script[0];
    if (samples > 0) rank.mark(fmt::format("config samples_per_step={}", samples));
    Nanoseconds now = 0;
    for (int number = 0; number <= 40; ++number) {
      const Nanoseconds start = now;
      rank.annotate("forward", now, now + step + number % 3 * step / 200);
      now += step + number % 3 * step / 200;
      if (pause > 0 && number % 10 == 5) {
        if (pause_mark != nullptr) rank.annotate(pause_mark, now, now + pause);
        now += pause;
      }
      if (tokens > 0)
        rank.mark(fmt::format("usage step={} tokens={} padding={}", number, tokens, padding), now - 1);
      const bool skips = skips_every > 0 && number % skips_every == 0;
      rank.add(Update{.order = rank.origin + now - 1,
                      .step = number,
                      .outcome = skips ? Outcome::skipped : Outcome::applied});
      rank.step(number, start, now);
    }
    return {"run", {profile_of(script.report())}};
  }
};

ComparedRun against(const Loop& baseline, const Loop& run, Basis by = Basis::cost) {
  return compare_runs({baseline(), run()}, {by}).runs.back();
}

TEST(Cost, HoldsPausesThatTheMedianStepDoesNot) {
  for (const char* mark : {"checkpoint", "evaluation", static_cast<const char*>(nullptr)}) {
    const Loop pausing{.pause = 442 * kMs, .pause_mark = mark};
    const ComparedRun run = against({}, pausing);
    EXPECT_NEAR(run.cost_ratio.value().value, 1.44, 0.002);
    EXPECT_GT(run.cost_ratio->interval.value().first, 1.4);
    EXPECT_NEAR(run.ratio.value().value, 1, 0.006);
    EXPECT_EQ(std::pair(run.verdict, run.place), std::pair(RatioVerdict::slower, std::optional(2)));
    EXPECT_EQ(against({}, pausing, Basis::step).verdict, RatioVerdict::same);
    EXPECT_EQ(run.changes.front().name, mark != nullptr ? mark : "stalls");
  }
}

TEST(Cost, IsForEachTokenThenSampleThenStep) {
  const Loop small{.tokens = 1000, .samples = 8};
  const auto cost_of = [&small](const Loop& run) {
    const Comparison comparison = compare_runs({small(), run()});
    return std::pair(comparison.cost_unit,
                     std::round(comparison.runs[1].cost_ratio.value().value * 100) / 100);
  };
  EXPECT_EQ(cost_of({.step = 200 * kMs, .tokens = 8000, .samples = 8}), std::pair(CostUnit::token, 0.25));
  EXPECT_EQ(cost_of({.tokens = 1000, .padding = 0.5}), std::pair(CostUnit::token, 2.0));
  EXPECT_EQ(cost_of({.step = 200 * kMs, .samples = 32}), std::pair(CostUnit::sample, 0.5));
  EXPECT_EQ(cost_of({.step = 200 * kMs}), std::pair(CostUnit::step, 2.0));
  EXPECT_EQ(against(small, {.step = 200 * kMs, .tokens = 8000}).verdict, RatioVerdict::faster);
  EXPECT_EQ(against(small, {.step = 200 * kMs, .tokens = 8000}, Basis::step).verdict, RatioVerdict::slower);
}

TEST(Cost, CountsOnlyAppliedSteps) {
  EXPECT_NEAR(against({}, {.step = 90 * kMs, .skips_every = 4}).cost_ratio.value().value, 0.9 / 0.75, 0.002);
  const ComparedRun collapsed = against({}, {.step = 50 * kMs, .skips_every = 1});
  EXPECT_EQ(std::tuple(collapsed.verdict, collapsed.cost, collapsed.place),
            std::tuple(RatioVerdict::slower, std::nullopt, std::nullopt));
}

TEST(Cost, HasAnIntervalThatHoldsTheTruthWhenStallsComeByChance) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  std::uniform_real_distribution<double> uniform;
  const Estimate truth{std::log((100 + 0.1 * 200) / 0.95), 0, 1};
  int held = 0;
  for (int run = 0; run < 500; ++run) {
    Ledger ledger;
    for (int step = 0; step < 300; ++step)
      ledger.steps.push_back({uniform(random) < 0.1 ? 300.0 : 100.0, uniform(random) < 0.05 ? 0.0 : 1.0});
    const auto [low, high] = ratio_of(estimate_cost(ledger).value(), truth).interval.value();
    held += low < 1 && 1 < high ? 1 : 0;
  }
  EXPECT_GE(held, 465);
}

TEST(Rounds, AnIntervalThatIsLookedAtAfterEachStillHoldsTheTruth) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  std::normal_distribution<double> noise(0, 0.1);
  int ever_missed = 0;
  for (int sweep = 0; sweep < 400; ++sweep) {
    std::vector<double> log_ratios;
    bool missed = false;
    while (log_ratios.size() < 60 && !missed) {
      log_ratios.push_back(noise(random));
      const auto interval = sequential_ratio(log_ratios, 0.05).interval;
      missed = interval && (interval->first > 1 || interval->second < 1);
    }
    ever_missed += missed ? 1 : 0;
  }
  EXPECT_LE(ever_missed, 20);
}

TEST(Rounds, PairsSeeThroughDriftAndWhatIsClearlyWorseIsDropped) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  const SweepResult result =
      simulate_sweep(random, {.noise = 0.008, .wander = 0.3, .memory = 0.9997}, {1, 2, 1.05, 0.5});
  const std::vector<ComparedRun>& runs = result.comparison.runs;
  EXPECT_EQ(std::tuple(runs[1].verdict, runs[2].verdict, runs[3].verdict),
            std::tuple(RatioVerdict::slower, RatioVerdict::slower, RatioVerdict::faster));
  EXPECT_LT(runs[1].repeats, result.rounds);
  EXPECT_EQ(runs[3].repeats, result.rounds);
}

}  // namespace
}  // namespace ampscope::testing
