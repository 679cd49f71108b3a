#include <gtest/gtest.h>

#include <random>

#include "reports/checks.hpp"
#include "support/scripted_run.hpp"

namespace ampscope::testing {
namespace {

/// A data-parallel job on CPUs: 10 ms of forward and 20 ms of backward, in which the buckets become
/// ready at even intervals and queue for one link.
struct Job {
  int ranks = 4;
  int steps = 40;
  int buckets = 4;
  int rounds = 1;
  Nanoseconds transfer = 2 * kMs;  ///< Of all buckets.
  Nanoseconds data = kMs / 10;
  std::int64_t bytes = 4 << 20;
  int late_rank = -1;
  Phase late_phase = Phase::forward;
  Nanoseconds delay = 8 * kMs;
  int every = 1;
  Nanoseconds clock_shift = 0;  ///< Of rank 1.
  unsigned seed = 1;

  Report run(const std::vector<BandwidthRow>& baseline = {}) const {
    ScriptedRun script(ranks);
    script[1].origin += clock_shift;
    std::mt19937 random(seed);
    std::vector<Nanoseconds> now(static_cast<std::size_t>(ranks));
    int sequence = 0;
    for (int step = 0; step < steps; ++step) {
      const auto spend = [&](int rank, Phase phase, Nanoseconds time) {
        Nanoseconds& clock = now[static_cast<std::size_t>(rank)];
        const Nanoseconds start = clock;
        clock += time + static_cast<Nanoseconds>(random() % static_cast<unsigned>(time / 10 + 1));
        if (rank == late_rank && phase == late_phase && step % every == 0) clock += delay;
        if (phase != Phase::outside) script[rank].annotate(std::string(name_of(phase)), start, clock);
        return Interval{start, clock};
      };
      const std::vector<Nanoseconds> starts = now;
      for (int round = 0; round < rounds; ++round) {
        std::vector<Interval> backward;
        for (int rank = 0; rank < ranks; ++rank) {
          spend(rank, Phase::data, data);
          spend(rank, Phase::forward, 10 * kMs);
          backward.push_back(spend(rank, Phase::backward, 20 * kMs));
        }
        Nanoseconds link_free = 0;
        for (int bucket = 0; bucket < buckets; ++bucket, ++sequence) {
          const auto ready = [&](Interval pass) {
            return pass.start + pass.length() * (bucket + 1) / buckets;
          };
          for (const Interval pass : backward) link_free = std::max(link_free, ready(pass));
          link_free += transfer / buckets;
          for (int rank = 0; rank < ranks; ++rank) {
            script[rank].allreduce(sequence, bytes / buckets, ready(backward[static_cast<std::size_t>(rank)]),
                                   link_free, "bucket=" + std::to_string(bucket));
          }
        }
        std::ranges::fill(now, link_free);
      }
      for (int rank = 0; rank < ranks; ++rank) {
        spend(rank, Phase::optimizer, kMs);
        script[rank].step(step, starts[static_cast<std::size_t>(rank)], now[static_cast<std::size_t>(rank)]);
        spend(rank, Phase::outside, 0);
      }
    }
    return script.report(baseline);
  }
};

double milliseconds(std::optional<Nanoseconds> time) { return static_cast<double>(time.value()) / kMs; }

TEST(Diagnosis, AHealthyRunHasNoFinding) {
  for (unsigned seed = 0; seed < 20; ++seed)
    EXPECT_TRUE((Job{.ranks = 2 + static_cast<int>(seed % 5), .seed = seed}.run().findings.empty())) << seed;
}

TEST(Straggler, IsNamedWithItsPhaseAndCost) {
  for (const Phase phase : {Phase::data, Phase::forward, Phase::backward, Phase::optimizer, Phase::outside}) {
    for (const int ranks : {2, 3, 8}) {
      const Report report = Job{.ranks = ranks, .late_rank = ranks - 1, .late_phase = phase}.run();
      ASSERT_EQ(report.findings.size(), 1U) << name_of(phase) << ranks;
      const Finding& late = report.findings[0];
      EXPECT_EQ(gist(late), std::tuple("straggler", ranks - 1, name_of(phase)));
      EXPECT_NEAR(milliseconds(late.cost), 8, 0.8);
    }
  }
}

TEST(Straggler, ThatIsLateNowAndThenIsAStallThatCostsItsAverage) {
  const Report report = Job{.steps = 41, .late_rank = 2, .delay = 100 * kMs, .every = 10}.run();
  ASSERT_EQ(report.findings.size(), 1U);
  EXPECT_EQ(gist(report.findings[0]), std::tuple("stalls", 2, "forward"));
  EXPECT_NEAR(milliseconds(report.findings[0].cost), 10, 1);
  EXPECT_TRUE(worded(report.findings[0]).evidence.at(0).starts_with("It slows down 4 of 40 steps"));
}

TEST(Straggler, IsTheSameUnderAnyClock) {
  const Finding level = Job{.late_rank = 1}.run().findings.at(0);
  const Finding shifted = Job{.late_rank = 1, .clock_shift = 5000 * kMs}.run().findings.at(0);
  EXPECT_EQ(std::tuple(worded(level).message, level.cost, worded(level).evidence),
            std::tuple(worded(shifted).message, shifted.cost, worded(shifted).evidence));
}

TEST(Diagnosis, ASlowNetworkIsNoStraggler) {
  const std::vector<BandwidthRow> baseline{
      {.op = CollectiveOp::allreduce, .bytes = 1 << 20, .ranks = 4, .busbw = 1e9}};
  const Report report = Job{.transfer = 60 * kMs}.run(baseline);
  EXPECT_EQ(finding(report, "straggler"), nullptr);
  EXPECT_NE(finding(report, "exposed_comm"), nullptr);
  EXPECT_NE(finding(report, "slow_network"), nullptr);
  ASSERT_NE(finding(report, "fp32_gradients"), nullptr);
  EXPECT_NEAR(milliseconds(finding(report, "fp32_gradients")->cost), 30, 1);
  // Backward hides at most its own 21 ms of the 60, and the first bucket waits for a quarter of it.
  EXPECT_NEAR(milliseconds(report.exposure->tail), 39, 1.5);
  EXPECT_NEAR(milliseconds(report.exposure->recoverable), 5.2, 1.5);
}

TEST(Diagnosis, NamesEachCauseOfPoorOverlap) {
  EXPECT_EQ((Job{.buckets = 1, .transfer = 12 * kMs}.run().findings.at(0).id), FindingId::single_bucket);
  EXPECT_EQ((Job{.buckets = 100, .transfer = 40 * kMs, .bytes = 400'000}.run().findings.at(0).id),
            FindingId::small_buckets);
  EXPECT_EQ((Job{.rounds = 3, .transfer = 19 * kMs}.run().findings.at(0).id),
            FindingId::reduction_every_micro_batch);
  const Finding input = Job{.data = 20 * kMs}.run().findings.at(0);
  EXPECT_EQ(input.id, FindingId::slow_input);
  EXPECT_NEAR(milliseconds(input.cost), 21, 1);
}

TEST(Diagnosis, TheBucketTimelineIsInOrder) {
  const auto buckets = Job{}.run().exposure->buckets;
  ASSERT_EQ(buckets.size(), 4U);
  EXPECT_NEAR(milliseconds(buckets[1].ready), 10.6 + 10.5, 0.5);
  EXPECT_NEAR(milliseconds(buckets[1].finished - buckets[1].started), 0.5, 0.01);
}

TEST(GpuIdle, IsPutDownToItsCause) {
  ScriptedRun run(1);
  run[0].add_environment("CUDA_DEVICE_MAX_CONNECTIONS", "1");
  for (int step = 0; step < 5; ++step) {
    const Nanoseconds at = step * 100 * kMs;
    run[0].step(step, at, at + 100 * kMs);
    run[0].annotate("data", at, at + 30 * kMs);
    run[0].kernel("a", at + 30 * kMs, at + 30 * kMs, at + 40 * kMs);
    run[0].kernel("b", at + 60 * kMs, at + 60 * kMs, at + 70 * kMs);
    run[0].add(ApiCall{run[0].origin + at + 61 * kMs, run[0].origin + at + 70 * kMs, 1,
                       run[0].intern("cudaStreamSynchronize")});
    run[0].kernel("ncclDevKernel_AllReduce", at + 85 * kMs, at + 85 * kMs, at + 100 * kMs);
  }
  const Report report = run.report();
  for (const auto& [id, cost] :
       {std::pair("slow_input", 30), {"launch_bound", 20}, {"synchronisation", 15}}) {
    ASSERT_NE(finding(report, id), nullptr) << id;
    EXPECT_EQ(finding(report, id)->cost, cost * kMs) << id;
  }
  EXPECT_NE(finding(report, "environment"), nullptr);
}

TEST(GpuIdle, SlowdownComparesLikeKernels) {
  ScriptedRun run(1);
  for (int step = 0; step < 10; ++step) {
    const Nanoseconds at = step * 10 * kMs;
    run[0].step(step, at, at + 10 * kMs);
    run[0].kernel("gemm", at, at, at + 4 * kMs);
    run[0].kernel("gemm", at, at + 4 * kMs, at + 10 * kMs);
    run[0].kernel("ncclDevKernel_AllReduce", at, at + 4 * kMs, at + 10 * kMs, 8);
  }
  const Report report = run.report();
  EXPECT_NEAR(*report.lanes.at(0).lane->overlap_slowdown, 1.5, 1e-6);
  EXPECT_EQ(report.findings.at(0).id, FindingId::overlap_slowdown);
  EXPECT_NEAR(milliseconds(report.findings.at(0).cost), 2, 1e-3);
}

TEST(Checks, TakeEveryFindingAndFailOnAnInputThatCannotShowIt) {
  const Report empty = ScriptedRun(1).report();
  for (const std::string_view id : kNames<FindingId>)
    EXPECT_EQ(report_check(std::string(id))(empty), "the input cannot show this") << id;
}

TEST(Checks, FailWhenTheyHoldAndWhenTheyCannotBeJudged) {
  const Report report = Job{.late_rank = 0}.run();
  for (const char* failing :
       {"straggler", "warning", "step>30ms", "exposed_comm>5%", "skipped>0", "collapsed"})
    EXPECT_TRUE(report_check(failing)(report)) << failing;
  for (const char* passing : {"hang", "critical", "step > 0.1s", "exposed_comm>50%", "busbw<1MB/s"})
    EXPECT_FALSE(report_check(passing)(report)) << passing;
  for (const char* bad : {"", "stragler", "step>30", "step>ms", "info"})
    EXPECT_THROW(report_check(bad), InputError) << bad;
}

/// Steps of 100 ms whose noise is 3%, and carries over from one step to the next.
Estimate simulated(std::mt19937& random, int steps, double correlation, double factor) {
  std::normal_distribution<double> normal(0, 0.03);
  std::vector<Nanoseconds> times;
  for (double noise = normal(random); std::ssize(times) < steps;) {
    noise = correlation * noise + std::sqrt(1 - correlation * correlation) * normal(random);
    times.push_back(std::llround(100 * kMs * factor * (1 + noise)));
  }
  return estimate_run(times);
}

TEST(Ratio, IsRarelyWrongAndFindsFivePercent) {
  std::mt19937 random(4);  // NOLINT(bugprone-random-generator-seed)
  constexpr int kTrials = 400;
  for (const auto& [steps, correlation] :
       {std::pair(100, 0.0), {200, 0.5}, {500, 0.8}, {1000, 0.9}, {30, 0.8}}) {
    int different = 0, covered = 0, found = 0;
    for (int trial = 0; trial < kTrials; ++trial) {
      const Estimate baseline = simulated(random, steps, correlation, 1);
      const Ratio equal = ratio_of(simulated(random, steps, correlation, 1), baseline);
      different += equal.verdict == RatioVerdict::faster || equal.verdict == RatioVerdict::slower;
      covered += equal.interval->first <= 1 && 1 <= equal.interval->second;
      found +=
          ratio_of(simulated(random, steps, correlation, 1.05), baseline).verdict == RatioVerdict::slower;
    }
    std::printf("%4d steps, correlation %.1f: called different %.1f%%, covered %.1f%%, 5%% found %.1f%%\n",
                steps, correlation, 100.0 * different / kTrials, 100.0 * covered / kTrials,
                100.0 * found / kTrials);
    EXPECT_LE(different, kTrials * 5 / 100);
    // Thirty such steps hold too little to find it, or to judge their own correlation.
    if (steps < 100) continue;
    EXPECT_GE(covered, kTrials * 92 / 100);
    EXPECT_GE(found, kTrials * 90 / 100);
  }
}

TEST(Ratio, OfRepeatsCoversTheNoiseBetweenThem) {
  const auto repeats = [](std::initializer_list<Nanoseconds> medians) {
    std::vector<Estimate> runs;
    for (const Nanoseconds time : medians) runs.push_back(estimate_run(std::vector<Nanoseconds>(20, time)));
    return combine_runs(runs);
  };
  EXPECT_EQ(ratio_of(repeats({110}), repeats({100})).verdict, RatioVerdict::slower);
  EXPECT_EQ(ratio_of(repeats({100, 110, 120}), repeats({90, 100, 110})).verdict, RatioVerdict::inconclusive);
  // The logarithms have a deviation of 0.0099, and t at 4 degrees of freedom is 2.776.
  const auto [low, high] = *ratio_of(repeats({1000, 1010, 1020}), repeats({1000, 1010, 1020})).interval;
  EXPECT_NEAR(low, 0.9778, 1e-4);
  EXPECT_NEAR(high, 1.0227, 1e-4);
  EXPECT_FALSE(ratio_of(estimate_run({1, 2, 3, 4}), repeats({2})).interval);
}

}  // namespace
}  // namespace ampscope::testing
