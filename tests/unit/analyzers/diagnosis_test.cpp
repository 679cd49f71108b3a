#include <fmt/format.h>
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

/// Three ranks have finished collective 0, and were last seen after `seconds`.
ScriptedRun& stalled(ScriptedRun& run, int seconds) {
  for (int rank = 0; rank < 3; ++rank) {
    run[rank].process().state = ProcessState::abandoned;
    run[rank].process().last_alive = run[rank].origin + seconds * 1000 * kMs;
    run[rank].step(0, 0, 10 * kMs);
    run[rank].allreduce(0, 64, 0, 5 * kMs);
  }
  return run;
}

TEST(Hang, NamesTheRanksBehindEvenWhenTheyAreTheMajority) {
  ScriptedRun run(3);
  stalled(run, 60)[0].allreduce(1, 64, 20 * kMs, 60'000 * kMs, "", true);
  run[1].annotate("data", 10 * kMs, 60'000 * kMs, true);
  const Finding hang = run.report().findings.at(0);
  EXPECT_EQ(gist(hang), std::tuple("hang", 1, "data"));
  EXPECT_TRUE(worded(hang).message.starts_with("The job is hung: ranks 1 and 2 never entered allreduce #1"))
      << worded(hang).message;
}

TEST(Hang, NeedsThreeSeconds) {
  ScriptedRun run(3);
  stalled(run, 2)[0].allreduce(1, 64, 20 * kMs, 2000 * kMs, "", true);
  const Report report = run.report();
  EXPECT_EQ(finding(report, "hang"), nullptr);
  EXPECT_EQ(report.unfinished.at(0).last_collective.value().sequence, 1);
}

TEST(Hang, NamesTheOddRankOfAMismatch) {
  for (const char* odd : {"op=broadcast bytes=64", "op=allreduce bytes=32"}) {
    ScriptedRun run(3);
    stalled(run, 60);
    for (const int rank : {0, 1}) run[rank].allreduce(1, 64, 20 * kMs, 60'000 * kMs, "", true);
    run[2].annotate(std::string("collective group=world seq=1 ranks=3 ") + odd, 20 * kMs, 60'000 * kMs, true);
    const Finding hang = run.report().findings.at(0);
    EXPECT_EQ(hang.rank, RankNumber{2});
    EXPECT_NE(worded(hang).message.find("called different collectives"), std::string::npos)
        << worded(hang).message;
  }
}

TEST(Hang, IsFollowedThroughARankThatWaitsInAnotherGroup) {
  ScriptedRun run(3);
  stalled(run, 60)[0].allreduce(1, 64, 20 * kMs, 60'000 * kMs, "", true);
  for (const int rank : {1, 2})
    run[rank].annotate("collective op=allgather group=tp seq=0 ranks=2", 6 * kMs, 7 * kMs);
  run[1].annotate("collective op=allgather group=tp seq=1 ranks=2", 20 * kMs, 60'000 * kMs, true);
  EXPECT_EQ(run.report().findings.at(0).rank, RankNumber{2});
}

TEST(Hang, ShowsOnAGpuWhoseKernelNeverEnded) {
  ScriptedRun run(3);
  stalled(run, 60);
  for (const int rank : {0, 2}) {
    for (const int sequence : {1, 2})
      run[rank].allreduce(sequence, 64, (20 + sequence) * kMs, (20 + sequence) * kMs + 10, "timing=kernel");
  }
  EXPECT_EQ(run.report().findings.at(0).rank, RankNumber{1});
}

TEST(Hang, IsFoundByCountingWhereNothingIsNumbered) {
  for (const char* op : {"broadcast", "alltoall"}) {
    ScriptedRun run(3);
    stalled(run, 60);
    const std::string collective = std::string("collective group=nccl ranks=3 op=") + op;
    for (const int rank : {0, 1, 2}) run[rank].annotate(collective, 6 * kMs, 7 * kMs);
    for (const int rank : {0, 1}) run[rank].annotate(collective, 20 * kMs, 60'000 * kMs, true);
    EXPECT_EQ(run.report().findings.at(0).rank, RankNumber{2}) << op;
  }
}

TEST(Hang, SaysThatAllArrivedOnlyIfTheGroupsSizeIsKnown) {
  for (const std::string size : {"", " ranks=2"}) {
    ScriptedRun run(3);
    stalled(run, 60);
    for (const int rank : {0, 1})
      run[rank].annotate("collective op=allreduce group=g seq=0" + size, 20 * kMs, 60'000 * kMs, true);
    EXPECT_EQ(worded(run.report().findings.at(0)).advice.starts_with("Every rank entered"), !size.empty());
  }
}

TEST(Hang, OfTwoReceivesIsNoMismatch) {
  ScriptedRun run(3);
  stalled(run, 60);
  for (const int rank : {0, 1}) {
    run[rank].annotate("collective op=recv seq=0 ranks=2 group=to" + std::to_string(rank), 20 * kMs,
                       60'000 * kMs, true);
  }
  EXPECT_TRUE(worded(run.report().findings.at(0)).advice.starts_with("Have one side send first"));
}

/// Hosts that launch collectives with no kernel record, and were killed a minute later.
class Launches {
 public:
  explicit Launches(int ranks) : run_(ranks), now_(static_cast<std::size_t>(ranks), 20 * kMs) {
    for (int rank = 0; rank < ranks; ++rank) {
      run_[rank].process().state = ProcessState::abandoned;
      run_[rank].process().last_alive = run_[rank].origin + 60'000 * kMs;
      run_[rank].step(0, 0, 10 * kMs);
    }
  }

  /// Numbers start high, as after a gap in the recording.
  void launch(std::initializer_list<int> ranks, const std::string& group, int count = 1,
              const std::string& call = "op=allreduce bytes=64 ranks=2") {
    for (const int rank : ranks) {
      for (int each = 0; each < count; ++each) {
        const Nanoseconds at = now_[static_cast<std::size_t>(rank)] += kMs;
        const auto sequence = 9000 + counts_[{rank, group}]++;
        run_[rank].annotate(fmt::format("collective timing=kernel group={} seq={} {}", group, sequence, call),
                            at, at + 10);
      }
    }
  }
  void stop_in(int rank, const char* phase) { run_[rank].annotate(phase, 900 * kMs, 60'000 * kMs, true); }
  void stack(int rank, const std::string& file) {
    run_[rank].add(Stack{.time = run_[rank].origin + 5000 * kMs, .frames = file + "\t1\tforward\n"});
  }
  void finish(int rank) { run_[rank].process().state = ProcessState::finished; }
  void record_kernels() {
    for (int rank = 0; rank < std::ssize(now_); ++rank) run_[rank].note("gpu_records_unflushed", "");
  }

  /// The cause, and the ranks that are blamed.
  std::string verdict() {
    const Report report = run_.report();
    const Finding* hang = finding(report, "hang");
    if (hang == nullptr) return "none";
    std::string text(name_of(hang->cause.value()));
    for (const RankNumber rank : hang->ranks) text += ' ' + std::to_string(rank.value);
    return text;
  }

 private:
  ScriptedRun run_;
  std::vector<Nanoseconds> now_;
  std::map<std::pair<int, std::string>, int> counts_;
};

TEST(HangWithoutKernels, NamesTheRankThatStayedBehindHoweverFarTheOtherRanAhead) {
  for (const char* phase : {"data", "forward"}) {
    for (const int ahead : {1, 2, 400}) {
      Launches job(2);
      job.launch({0, 1}, "world", 3);
      job.launch({0}, "world", ahead);
      for (const int rank : {0, 1}) job.stop_in(rank, phase);
      EXPECT_EQ(job.verdict(), "never_called 1") << phase << ahead;
    }
  }
}

TEST(HangWithoutKernels, IsFoundInRanksThatThenExitedOnlyIfOneNeverCame) {
  for (const auto& [ahead, verdict] : {std::pair(0, "none"), {1, "never_called 1"}}) {
    Launches job(2);
    job.launch({0, 1}, "world", 3);
    job.launch({0}, "world", ahead);
    for (const int rank : {0, 1}) job.finish(rank);
    EXPECT_EQ(job.verdict(), verdict);
  }
}

TEST(HangWithoutKernels, BlamesNoNetworkWhenAllRanksStopAfterTheSameCall) {
  for (const auto& [phase, verdict] : {std::pair("data", "own_code 0 1"), {"forward", "unknown"}}) {
    Launches job(2);
    job.launch({0, 1}, "world", 3);
    for (const int rank : {0, 1}) job.stop_in(rank, phase);
    EXPECT_EQ(job.verdict(), verdict);
  }
}

TEST(HangWithoutKernels, FindsAMismatchThatTheHostsRanPast) {
  for (const char* odd : {"op=broadcast bytes=64 ranks=3", "op=allreduce bytes=32 ranks=3"}) {
    Launches job(3);
    const std::string usual = "op=allreduce bytes=64 ranks=3";
    job.launch({0, 1}, "world", 1, usual);
    job.launch({2}, "world", 1, odd);
    job.launch({0, 1, 2}, "world", 5, usual);
    job.launch({0}, "world", 1, usual);
    EXPECT_EQ(job.verdict(), "mismatch 2") << odd;
  }
}

/// Ranks 0 and 1 finish their tensor group's calls. Rank 2 stops amid its own, and rank 3 `apart` later.
void stop_one_tensor_group(Launches& job, int apart) {
  job.launch({0, 2}, "dp0");
  job.launch({1, 3}, "dp1");
  job.launch({0, 1}, "tp0", 60);
  job.launch({0}, "dp0");
  job.launch({1}, "dp1");
  job.launch({2, 3}, "tp1", 12);
  job.launch({3}, "tp1", apart);
}

TEST(HangWithoutKernels, HostsThatStopTogetherWaitForTheirGpus) {
  for (const auto& [apart, verdict] :
       {std::pair(0, "gpu_stuck 2 3"), {1, "gpu_stuck 2 3"}, {40, "never_called 2"}}) {
    Launches job(4);
    stop_one_tensor_group(job, apart);
    EXPECT_EQ(job.verdict(), verdict) << apart;
  }
}

TEST(HangWithoutKernels, AStackInTheJobsOwnCodeClearsTheGpus) {
  Launches job(4);
  stop_one_tensor_group(job, 1);
  job.stack(2, "/home/model.py");
  EXPECT_EQ(job.verdict(), "never_called 2");
}

TEST(HangWithoutKernels, BlamesNoRankWhenAllStopInOperatorsAtNearlyOneCall) {
  Launches job(2);
  job.launch({0, 1}, "world", 3);
  job.launch({0}, "world");
  for (const int rank : {0, 1}) job.stack(rank, "/lib/site-packages/torch/nn/modules/linear.py");
  EXPECT_EQ(job.verdict(), "unknown");
}

TEST(HangWithoutKernels, ExcusesARankWhosePeerLaunchedItsCallBehindAWait) {
  Launches job(4);
  for (const auto& [one, other, group] : {std::tuple(0, 1, "a"), {1, 2, "b"}, {2, 3, "c"}})
    job.launch({one, other}, group);
  job.launch({1}, "a");
  job.launch({1, 2}, "b");
  job.launch({3}, "c");
  EXPECT_EQ(job.verdict(), "never_called 0");
}

TEST(HangWithoutKernels, WaitsInACircleAreADeadlock) {
  Launches job(2);
  for (const char* group : {"a", "b"}) job.launch({0, 1}, group);
  job.launch({0}, "a");
  job.launch({1}, "b");
  EXPECT_EQ(job.verdict(), "deadlock");
}

TEST(Hang, OfGpusWithUnfinishedKernelsIsNoMismatchWhereverTheirHostsStop) {
  for (const int apart : {0, 1, 40}) {
    Launches group(4);
    group.record_kernels();
    stop_one_tensor_group(group, apart);
    EXPECT_EQ(group.verdict(), "gpu_stuck 2 3") << apart;

    Launches all(2);
    all.record_kernels();
    all.launch({0, 1}, "world", 3);
    all.launch({0}, "world", apart);
    EXPECT_EQ(all.verdict(), "network") << apart;
  }
}

TEST(Mismatch, OfSizesNamesBothRanks) {
  ScriptedRun run(3);
  for (const int rank : {0, 1, 2}) run[rank].allreduce(0, rank == 2 ? 128 : 64, 0, kMs);
  const Report report = run.report();
  EXPECT_EQ(report_check("collective_mismatch")(report),
            "Ranks called the same collective with different sizes: rank 0 entered allreduce #0 of 64 B in "
            "group world, but rank 2 entered "
            "allreduce #0 of 128 B in group world.");
  EXPECT_EQ(report.findings.at(0).severity, Severity::critical);
}

TEST(Checks, TakeEveryFindingAndFailOnAnInputThatCannotShowIt) {
  const Report empty = ScriptedRun(1).report();
  for (const std::string_view id : kNames<FindingId>)
    EXPECT_EQ(report_check(std::string(id))(empty), "the input cannot show this") << id;
}

TEST(Hang, IsNotALiveJobWhoseRanksAreCapturedDifferently) {
  // Only rank 0 has called cudaProfilerStart, so only it knows NCCL's name for the group.
  ScriptedRun run(2);
  for (const int rank : {0, 1}) {
    ScriptedRank& own = run[rank];
    own.process().state = ProcessState::running;
    for (int step = 0; step < 100; ++step) {
      const Nanoseconds at = step * 100 * kMs;
      own.step(step, at, at + 100 * kMs);
      own.allreduce(step, 64, at, at + 10, "timing=kernel");
      if (rank == 1) continue;
      own.add(CollectiveCall{.start = own.origin + at + 1,
                             .end = own.origin + at + 9,
                             .thread = 1,
                             .witness = Witness::nccl_plugin,
                             .op = CollectiveOp::allreduce,
                             .group = own.intern("0xfeed"),
                             .sequence = step});
      own.kernel("ncclDevKernel_AllReduce", at + 5, at + kMs, at + 2 * kMs);
    }
  }
  EXPECT_EQ(finding(run.report(), "hang"), nullptr);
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
