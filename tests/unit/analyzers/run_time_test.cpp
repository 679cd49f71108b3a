#include <gtest/gtest.h>

#include <functional>
#include <random>

#include "reports/checks.hpp"
#include "support/scripted_run.hpp"

namespace ampscope::testing {
namespace {

/// What one rank does in one step: a pause, data, both passes, an allreduce and the optimizer.
struct Plan {
  std::string pause;
  Nanoseconds paused = 0;
  Nanoseconds compiling = 0;  ///< At the start of the pause.
  Nanoseconds data = kMs;
  Nanoseconds forward = 10 * kMs;
  Nanoseconds transfer = kMs;
  std::string usage;
  bool skipped = false;
};

constexpr Nanoseconds kStartUp = 700 * kMs;
constexpr Nanoseconds kShutdown = 90 * kMs;
constexpr Nanoseconds kPace = 33 * kMs;

struct TimedRun {
  Report report;
  Nanoseconds wall = 0;
};

TimedRun run_job(int ranks, int steps, const std::function<void(Plan&, int rank, int step)>& change) {
  ScriptedRun script(ranks);
  Nanoseconds now = kStartUp;
  for (int rank = 0; rank < ranks; ++rank) {
    script[rank].origin += rank * (4321 * kMs);
    script[rank].mark("start ago_ns=" + std::to_string(kStartUp), now);
  }
  for (int step = 0; step < steps; ++step) {
    std::vector<Nanoseconds> ready;
    Nanoseconds reduced = 0;
    for (int rank = 0; rank < ranks; ++rank) {
      Plan plan;
      change(plan, rank, step);
      Nanoseconds own = now;
      if (plan.compiling > 0) script[rank].annotate("compilation", own + 1, own + 1 + plan.compiling);
      for (const auto& [name, time] : {std::pair(plan.pause, plan.paused),
                                       {"data", plan.data},
                                       {"forward", plan.forward},
                                       {"backward", 20 * kMs}}) {
        if (!name.empty()) script[rank].annotate(name, own, own + time);
        own += time;
      }
      ready.push_back(own);
      reduced = std::max(reduced, own + plan.transfer);
      const std::string number = "step=" + std::to_string(step);
      script[rank].mark("update " + number + (plan.skipped ? " outcome=skipped" : " outcome=applied"), own);
      if (!plan.usage.empty()) script[rank].mark("usage " + number + " " + plan.usage, own);
    }
    for (int rank = 0; rank < ranks; ++rank) {
      script[rank].allreduce(step, 1 << 20, ready[static_cast<std::size_t>(rank)], reduced, "bucket=0");
      script[rank].annotate("optimizer", reduced, reduced + kMs);
      script[rank].step(step, now, reduced + kMs);
    }
    now = reduced + kMs;
  }
  script[0].mark("last words", now + kShutdown);
  return {script.report(), now + kShutdown};
}

std::vector<int> numbers(const std::vector<RankNumber>& ranks) {
  std::vector<int> values(ranks.size());
  std::ranges::transform(ranks, values.begin(), &RankNumber::value);
  return values;
}

TEST(RunTime, ThePartsAddUpToTheWallClock) {
  const std::array<std::string, 5> pauses{"checkpoint", "evaluation", "compilation", "garbage_collection",
                                          ""};
  for (unsigned seed = 0; seed < 150; ++seed) {
    std::mt19937 random(seed);
    const auto below = [&random](Nanoseconds limit) {
      return static_cast<Nanoseconds>(random() % static_cast<unsigned>(limit));
    };
    const Nanoseconds rarity = 1 + below(20);
    const Nanoseconds slow_from = below(80);
    const auto [report, wall] =
        run_job(1 + static_cast<int>(below(4)), 1 + static_cast<int>(below(60)),
                [&](Plan& plan, int /*rank*/, int step) {
                  const Nanoseconds size = 1 + below(1 + seed % 3 * 20);
                  plan.forward = size * kMs + below(5 * kMs) + (step >= slow_from ? 40 * kMs : 0);
                  plan.usage = "elements=" + std::to_string(size) + (below(9) == 0 ? " sampled=1" : "");
                  plan.skipped = step % 7 == static_cast<int>(seed % 11);
                  if (below(rarity) > 0) return;
                  plan.pause = pauses[static_cast<std::size_t>(below(5))];
                  plan.paused = below(300 * kMs);
                });
    const TimeBy<RunPart>& parts = report.run_time->parts;
    EXPECT_EQ(parts.total(), wall) << seed;
    EXPECT_GE(std::ranges::min(parts.times), 0) << seed;
  }
}

TEST(RunTime, ACleanRunIsStartUpTrainingAndShutdown) {
  const Report report =
      run_job(2, 30, [](Plan& plan, int /*rank*/, int step) { plan.skipped = step == 5; }).report;
  const TimeBy<RunPart>& parts = report.run_time->parts;
  EXPECT_EQ(parts.times,
            (std::array<Nanoseconds, 10>{kStartUp + kPace, 28 * kPace, 0, kPace, 0, 0, 0, 0, 0, kShutdown}));
  EXPECT_EQ(report.run_time->usual_step->phases.times,
            (std::array<Nanoseconds, 5>{kMs, 10 * kMs, 20 * kMs, kMs, 0}));
  EXPECT_TRUE(report.findings.empty() && report.unexplained.empty());
}

TEST(Stalls, AreNotWhatTheHookTookToSample) {
  for (const Nanoseconds sampling : {Nanoseconds{0}, 900 * kMs}) {
    const Report report = run_job(2, 30, [=](Plan& plan, int rank, int step) {
                            if (rank != 1 || step != 20) return;
                            plan.forward += 900 * kMs;
                            plan.usage = "sampled=1 sampling_ns=" + std::to_string(sampling);
                          }).report;
    EXPECT_EQ(report.run_time->parts[RunPart::stalls], 900 * kMs - sampling);
  }
}

TEST(Stalls, CompilingForAnEvaluationIsNoPartOfIt) {
  const Report report = run_job(1, 30, [](Plan& plan, int /*rank*/, int step) {
                          if (step % 10 != 9) return;
                          plan.pause = "evaluation";
                          plan.compiling = step == 9 ? 2000 * kMs : 0;
                          plan.paused = 20 * kMs + plan.compiling;
                        }).report;
  EXPECT_EQ(report.run_time->parts[RunPart::evaluation], 60 * kMs);
  EXPECT_EQ(report.run_time->losses.at(Cause::compilation).time, 2000 * kMs);
}

TEST(Stalls, APauseCountsOnceOnHoweverManyRanks) {
  for (const auto& [name, part] : {std::pair("checkpoint", RunPart::checkpoint),
                                   {"evaluation", RunPart::evaluation},
                                   {"garbage_collection", RunPart::garbage_collection}}) {
    for (const int pausing : {1, 3}) {
      const Report report = run_job(3, 41, [&, pause = name](Plan& plan, int rank, int step) {
                              if (rank < pausing && step % 10 == 5)
                                plan = {.pause = pause, .paused = 200 * kMs};
                            }).report;
      EXPECT_EQ(report.run_time->parts[part], 800 * kMs);
      ASSERT_EQ(report.findings.size(), 1U) << name << pausing;
      const Finding& stalls = report.findings[0];
      EXPECT_EQ(std::tuple(stalls.id, stalls.severity, name_of(*stalls.cause), stalls.cost, stalls.run_cost,
                           std::ssize(stalls.ranks)),
                std::tuple(FindingId::stalls, Severity::warning, name, 20 * kMs, 800 * kMs, pausing));
      EXPECT_TRUE(report.unexplained.empty());
    }
  }
}

TEST(Stalls, ALoneProcessLosesAWholeCheckpointThoughTheRestOfItsStepIsFast) {
  const Report report = run_job(1, 41, [](Plan& plan, int /*rank*/, int step) {
                          if (step % 10 != 5) return;
                          plan = {.pause = "checkpoint", .paused = 20 * kMs};
                          plan.forward -= 8 * kMs;
                        }).report;
  EXPECT_EQ(report.run_time->parts[RunPart::checkpoint], 4 * (20 * kMs));
}

TEST(Stalls, APauseOnARankWithTimeToSpareCountsForWhatItHeldUp) {
  const Report report = run_job(2, 41, [](Plan& plan, int rank, int step) {
                          if (rank == 1) plan.forward += 50 * kMs;
                          if (rank == 0 && step % 10 == 5) plan = {.pause = "checkpoint", .paused = 80 * kMs};
                        }).report;
  EXPECT_EQ(report.run_time->parts[RunPart::checkpoint], 4 * (30 * kMs));
  EXPECT_EQ(finding(report, "straggler")->cost, 50 * kMs);
}

TEST(Stalls, OnAnotherRankInEachStepAreNoPartOfTheUsualStep) {
  for (const std::string pause : {"garbage_collection", ""}) {
    for (const int ranks : {2, 4}) {
      const Report report = run_job(ranks, 41, [&](Plan& plan, int rank, int step) {
                              if (step % ranks == rank) plan = {.pause = pause, .paused = 77 * kMs};
                            }).report;
      ASSERT_EQ(report.findings.size(), 1U);
      EXPECT_EQ(report.findings[0].cause, pause.empty() ? Cause::unknown : Cause::garbage_collection);
      EXPECT_EQ(report.findings[0].cost, 77 * kMs);
      EXPECT_EQ(report.run_time->parts[RunPart::training], 40 * kPace);
      EXPECT_NE(worded(report.findings[0]).message.find("70% of the time after warm-up"), std::string::npos);
      EXPECT_EQ(report.run_time->steps[7].rank, RankNumber{7 % ranks});
    }
  }
}

TEST(Stalls, OfTheInputAreNamedAndFailItsCheck) {
  const Report report = run_job(2, 41, [](Plan& plan, int /*rank*/, int step) {
                          plan.data += step % 4 == 3 ? 90 * kMs : 0;
                        }).report;
  ASSERT_EQ(report.findings.size(), 1U);
  EXPECT_EQ(std::tuple(report.findings[0].cause, report.findings[0].run_cost),
            std::tuple(Cause::data, 900 * kMs));
  EXPECT_TRUE(report_check("slow_input")(report));
}

TEST(Stalls, LongerBatchesAreWorkAndOnlyUnevenOnesALoss) {
  for (const bool even : {true, false}) {
    Nanoseconds waited = 0;
    const auto size = [even](int rank, int step) {
      return 10 + (step * 7 + (even ? 0 : rank * step * 4)) % 12 * 8;
    };
    for (int step = 1; step < 61; ++step) waited += std::abs(size(0, step) - size(1, step)) * kMs / 2;
    const Report report = run_job(2, 61, [&](Plan& plan, int rank, int step) {
                            plan.forward = size(rank, step) * kMs;
                            plan.usage = "elements=" + std::to_string(size(rank, step));
                          }).report;
    EXPECT_EQ(finding(report, "slowdown"), nullptr);
    const Finding* stalls = finding(report, "stalls");
    ASSERT_EQ(stalls == nullptr, even);
    if (even) continue;
    EXPECT_EQ(stalls->cause, Cause::uneven_batches);
    EXPECT_NEAR(share(*stalls->run_cost, waited), 1, 0.1);
  }
}

TEST(Slowdown, HasItsStepRanksAndPhase) {
  for (unsigned seed = 0; seed < 30; ++seed) {
    std::mt19937 random(seed);
    const int from = 12 + static_cast<int>(random() % 70);
    const Report report = run_job(3, 100, [&](Plan& plan, int rank, int step) {
                            plan.data += static_cast<Nanoseconds>(random() % (4 * kMs));
                            if (rank == 1 && step >= from) plan.forward += 40 * kMs;
                            if (rank == 0 && step % 25 == 3)
                              plan = {.pause = "checkpoint", .paused = 100 * kMs};
                          }).report;
    const Finding* slower = finding(report, "slowdown");
    ASSERT_NE(slower, nullptr) << seed;
    EXPECT_EQ(std::tuple(slower->severity, slower->step, numbers(slower->ranks), slower->phase),
              std::tuple(Severity::warning, from, std::vector{1}, Phase::forward))
        << seed;
    EXPECT_NEAR(share(*slower->run_cost, (100 - from) * (40 * kMs)), 1, 0.1) << seed;
  }
}

TEST(Slowdown, OfTheNetworkHasNoRankAndMayEnd) {
  const Report report = run_job(2, 100, [](Plan& plan, int /*rank*/, int step) {
                          plan.transfer += step >= 30 && step < 60 ? 60 * kMs : 0;
                        }).report;
  const Finding& slower = *finding(report, "slowdown");
  EXPECT_EQ(std::tuple(slower.cause, slower.ranks.size(), slower.run_cost),
            std::tuple(Cause::communication, 0U, 1800 * kMs));
  EXPECT_TRUE(worded(slower).message.starts_with(
      "Training slowed down: from step 30 until step 60, a step takes 93.0 ms instead of 33.0 ms."));
}

TEST(Stalls, BetweenSampledStepsCount) {
  const Report report = run_job(1, 12, [](Plan& plan, int /*rank*/, int step) {
                          if (step == 9) plan = {.paused = 60 * kMs, .usage = "sampled=1"};
                          if (step == 5) plan = {.forward = 50 * kMs, .usage = "sampled=1"};
                        }).report;
  EXPECT_EQ(report.run_time->parts[RunPart::stalls], 60 * kMs);
}

TEST(Mfu, OfVariedBatchesIsTheirWorkOverTheirTime) {
  const Report report = run_job(1, 41, [](Plan& plan, int /*rank*/, int step) {
                          const int size = step % 10 == 5 ? 330 : 33;
                          plan.forward += (size - 33) * kMs;
                          plan.usage =
                              "elements=" + std::to_string(size) + " flops=" + std::to_string(size) + "e9";
                        }).report;
  EXPECT_NEAR(*report.throughput.achieved_tflops, 1, 0.01);
}

TEST(Slowdown, IsNotASlowStart) {
  const Report report = run_job(1, 100, [](Plan& plan, int /*rank*/, int step) {
                          plan.data += step < 35 ? 50 * kMs : 0;
                        }).report;
  ASSERT_EQ(report.findings.size(), 1U);
  EXPECT_EQ(std::tuple(report.findings[0].id, report.findings[0].cause),
            std::tuple(FindingId::stalls, Cause::data));
  const Report longer = run_job(1, 100, [](Plan& plan, int /*rank*/, int step) {
                          plan.forward += step < 71 ? 50 * kMs : 0;
                        }).report;
  EXPECT_EQ(finding(longer, "stalls")->run_cost, 70 * (50 * kMs));
}

/// One GPU. From step 20 on, the host or the kernels take 8 ms more.
Report slowing_gpu(bool host) {
  ScriptedRun script(1);
  Nanoseconds now = 0;
  for (int step = 0; step < 50; ++step) {
    const Nanoseconds more = step >= 20 ? 8 * kMs : 0;
    const Nanoseconds launch = now + 1000 + (host ? more : 0);
    script[0].annotate("forward", now, launch + 1000);
    script[0].kernel("gemm", launch, launch + 5000, launch + 20 * kMs + (host ? 0 : more));
    script[0].step(step, now, now + 21 * kMs + more);
    now += 21 * kMs + more;
  }
  return script.report();
}

TEST(Slowdown, TellsASlowHostFromASlowGpu) {
  for (const bool host : {true, false}) {
    const Report report = slowing_gpu(host);
    EXPECT_EQ(std::tuple(finding(report, "slowdown")->step, finding(report, "slowdown")->cause),
              std::tuple(20, host ? Cause::host : Cause::device));
  }
}

TEST(Stalls, OnAGpuAPauseThatQueuedWorkCoversCostsNothing) {
  ScriptedRun script(1);
  for (int step = 0; step < 21; ++step) {
    const Nanoseconds start = step * (100 * kMs);
    script[0].kernel("gemm", start + 1000, start + 5000, start + 70 * kMs);
    script[0].annotate("garbage_collection", start + 10 * kMs, start + 100 * kMs);
    script[0].step(step, start, start + 100 * kMs);
  }
  const Report report = script.report();
  EXPECT_NEAR(share(report.run_time->parts[RunPart::garbage_collection], 20 * (30 * kMs)), 1, 0.01);
  EXPECT_EQ(finding(report, "launch_bound"), nullptr);
}

TEST(Silence, IsNotEarnedWhileATenthOfAStepIsOutsideEveryPhase) {
  const Report report =
      run_job(2, 30, [](Plan& plan, int /*rank*/, int /*step*/) { plan.paused = 11 * kMs; }).report;
  ASSERT_EQ(report.unexplained.size(), 1U);
  EXPECT_EQ(std::tuple(report.unexplained[0].kind, report.unexplained[0].share),
            std::tuple(Unexplained::Kind::idle, 0.25));
}

TEST(MemoryGrowth, IsSteadyAndNeitherAJumpNorACacheThatFills) {
  const auto with_memory = [](const std::function<int(int)>& mebibytes) {
    return run_job(2, 60,
                   [&](Plan& plan, int rank, int step) {
                     plan.usage =
                         "held_memory=" + std::to_string(std::int64_t{500 + rank * mebibytes(step)} << 20);
                   })
        .report;
  };
  const Report leak = with_memory([](int step) { return 3 * step; });
  EXPECT_TRUE(worded(*finding(leak, "memory_growth"))
                  .message.starts_with("The memory of rank 1 grows steadily, by 3.00 MiB per step"));
  EXPECT_TRUE(with_memory([](int step) { return step > 30 ? 900 : 0; }).findings.empty());
  EXPECT_TRUE(with_memory([](int step) { return 20 * std::min(step, 25); }).findings.empty());
}

}  // namespace
}  // namespace ampscope::testing
