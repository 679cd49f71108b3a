#include <gtest/gtest.h>

#include <bitset>
#include <random>

#include "analyzers/compare/comparison.hpp"
#include "support/scripted_run.hpp"

namespace ampscope::testing {
namespace {

constexpr int kTicks = 200;
using Ticks = std::bitset<kTicks>;

std::vector<Interval> random_intervals(std::mt19937& random, Ticks& ticks) {
  std::vector<Interval> intervals(random() % 12);
  for (Interval& each : intervals) {
    each.start = static_cast<Nanoseconds>(1 + random() % (kTicks - 41));
    each.end = each.start + static_cast<Nanoseconds>(random() % 40);
    for (Nanoseconds tick = each.start; tick < each.end; ++tick) ticks.set(static_cast<std::size_t>(tick));
  }
  return intervals;
}

Nanoseconds count(const Ticks& ticks) { return static_cast<Nanoseconds>(ticks.count()); }

TEST(Intervals, AgreeWithCountingEveryNanosecond) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  for (int trial = 0; trial < 2000; ++trial) {
    Ticks a, b;
    const auto intervals = random_intervals(random, a);
    const IntervalSet left(intervals), right(random_intervals(random, b));
    ASSERT_EQ(left.length(), count(a));
    ASSERT_EQ(left.length_within(right), count(a & b));
    ASSERT_EQ(left.joined(right).length(), count(a | b));
    ASSERT_EQ(left.without(right).length(), count(a & ~b));
    ASSERT_EQ(left.within({50, 120}).length(), count(a << 80 >> 130));
    ASSERT_EQ(left.holds(70), a[70]);
    IntervalGatherer gatherer;
    for (const Interval each : intervals) gatherer.add(each);
    ASSERT_EQ(gatherer.take().parts(), left.parts());
  }
}

TEST(Lanes, AgreeWithCountingEveryNanosecond) {
  std::mt19937 random(2);  // NOLINT(bugprone-random-generator-seed)
  for (int trial = 0; trial < 300; ++trial) {
    ScriptedRun run(1);
    Ticks compute, comm, copy;
    int stream = 0;
    run[0].kernel("gemm", 0, 0, 1);
    compute.set(0);
    for (const Interval each : random_intervals(random, compute))
      run[0].kernel("gemm", 0, each.start, each.end, ++stream);
    for (const Interval each : random_intervals(random, comm))
      run[0].kernel("ncclDevKernel_Generic", 0, each.start, each.end, ++stream);
    for (const Interval each : random_intervals(random, copy))
      run[0].add(Copy{run[0].origin + each.start, run[0].origin + each.end, 0, ++stream});
    const Split total = run.report().lanes.at(0).lane->total;
    ASSERT_EQ(total.compute, count(compute));
    ASSERT_EQ(total.overlapped, count(compute & comm));
    ASSERT_EQ(total.exposed_comm, count(comm & ~compute));
    ASSERT_EQ(total.exposed_copy, count(copy & ~comm & ~compute));
  }
}

TEST(Steps, OnAGpuEndWithTheLastWorkThatTheyLaunched) {
  ScriptedRun run(1);
  run[0].step(0, 0, 10);
  run[0].step(1, 12, 20);
  run[0].kernel("a", 1, 5, 50);
  run[0].kernel("b", 13, 60, 90);
  run[0].kernel("ncclKernel_AllReduce", 14, 80, 100, 8);
  const Report report = run.report();
  const Rank& rank = report.run.ranks[0];
  EXPECT_EQ(rank.steps[0].time.length(), 50);
  EXPECT_EQ(rank.steps[1].time.start, rank.steps[0].time.end);
  const Split split = *rank.split_of(1);
  EXPECT_EQ(std::tuple(split.compute, split.overlapped, split.exposed_comm, split.idle),
            std::tuple(30, 10, 10, 10));
}

/// Each step keeps the GPU busy for 100 ms, and the host runs 80 ms ahead. Steps 2 to 4 are captured.
Report windowed_run(int steps) {
  ScriptedRun run(1);
  run[0].mark("gpu_capture_start", 200 * kMs);
  run[0].mark("gpu_capture_stop", 500 * kMs);
  for (int step = 0; step < steps; ++step) {
    const Nanoseconds at = step * 100 * kMs;
    run[0].step(step, at, at + 100 * kMs);
    if (step >= 2 && step < 5) run[0].kernel("gemm", at + kMs, at + 80 * kMs, at + 180 * kMs);
  }
  return run.report();
}

TEST(Steps, WorkLaunchedBeforeACaptureWindowIsNotIdleTime) {
  const Report report = windowed_run(20);
  const Split first = *report.run.ranks[0].split_of(2);
  EXPECT_EQ(std::tuple(first.compute, first.idle), std::tuple(100 * kMs, 0));
  EXPECT_TRUE(report.findings.empty());
}

TEST(Steps, OutsideACaptureWindowDoNotThinOutTheKernels) {
  for (const int steps : {10, 20}) EXPECT_EQ(profile_of(windowed_run(steps)).figures.kernels_per_step, 1);
}

TEST(Steps, OnACpuTimeBlockedIsNotCompute) {
  ScriptedRun run(2);
  for (const int rank : {0, 1}) {
    run[rank].step(0, 0, 100);
    run[rank].annotate("data", 0, 10);
    run[rank].annotate("forward", 10, 30);
    run[rank].annotate("backward", 30, 90);
    run[rank].annotate("blocked", 70, 90);
    run[rank].allreduce(0, 1000, 50, 90);
  }
  const Split split = *run.report().run.ranks[1].split_of(0);
  EXPECT_EQ(std::tuple(split.compute, split.overlapped, split.exposed_comm, split.idle),
            std::tuple(60, 20, 20, 20));
}

TEST(Steps, AGpuProcessWithoutKernelsHasNoLane) {
  ScriptedRun run(1);
  run[0].mark("process rank=0 world_size=1 device=0");
  run[0].step(0, 0, 100);
  run[0].annotate("forward", 0, 5);
  const Report report = run.report();
  EXPECT_TRUE(report.lanes.empty());
  EXPECT_TRUE(report.run.notes.by_id().contains("no_gpu_activity"));
}

TEST(Steps, WarmUpIsLeftOutAndTheSlowestRankCounts) {
  ScriptedRun run(2);
  Nanoseconds now = 0;
  for (int step = 0; step < 12; ++step) {
    const Nanoseconds length = step < 2 ? 1000 : 100;
    run[0].step(step, now, now + length);
    run[1].step(step, 2 * now, 2 * (now + length));
    now += length;
  }
  const StepSummary summary = run.report().summary;
  EXPECT_EQ(summary.warm_up, 2);
  EXPECT_EQ(summary.step_time(), 200);
}

TEST(Bandwidth, WaitingIsNotTransferWhateverTheClocksSay) {
  ScriptedRun run(4);
  run[2].origin += 7000 * kMs;
  for (int rank = 0; rank < 4; ++rank) run[rank].allreduce(0, 10'000'000, rank == 3 ? 40 * kMs : 0, 50 * kMs);
  const Report report = run.report();
  const BandwidthRow& row = report.bandwidth.at(0);
  EXPECT_EQ(std::tuple(row.count, row.transfer, row.wait, row.lower_bound),
            std::tuple(1, 10 * kMs, 40 * kMs, false));
  EXPECT_DOUBLE_EQ(*row.algbw, 1e9);
  EXPECT_DOUBLE_EQ(*row.busbw, 1.5e9);
  EXPECT_EQ(report.run.ranks[2].clock.offset, 7000 * kMs);
}

TEST(Clocks, RanksOfOneBusyHostShareItsClock) {
  const auto offset_when_ends_lag = [](Nanoseconds lag, Nanoseconds scatter) {
    Collector collector;
    for (int number = 0; number < 2; ++number) {
      Process process = scripted_process(number, 2);
      process.host = "node";
      ScriptedRank rank(collector, process);
      for (int call = 0; call < 9; ++call) {
        const Nanoseconds start = 50 * kMs * call;
        rank.allreduce(call, 4096, start, start + kMs + number * (lag + (call % 3 - 1) * scatter));
      }
      rank.finish();
    }
    return analyze(collector.take_run(), {}).run.ranks[1].clock.offset;
  };
  EXPECT_EQ(offset_when_ends_lag(6 * kMs, 3 * kMs), 0);
  // Two machines may have the same name.
  EXPECT_EQ(offset_when_ends_lag(6 * kMs, 0), 6 * kMs);
}

TEST(Bandwidth, ABroadcastsRootMayFinishEarly) {
  ScriptedRun run(2);
  for (const int rank : {0, 1})
    run[rank].annotate("collective op=broadcast bytes=1000 group=g seq=0 ranks=2", 0, rank == 0 ? 1 : 100);
  EXPECT_EQ(run.report().bandwidth.at(0).transfer, 100);
}

TEST(Bandwidth, CollectivesInFlightTogetherShareTheLink) {
  ScriptedRun run(2);
  for (const int rank : {0, 1}) {
    for (const int sequence : {0, 1}) run[rank].allreduce(sequence, 1'000'000, 0, 2 * kMs + sequence);
  }
  const BandwidthRow row = run.report().bandwidth.at(0);
  EXPECT_NEAR(*row.busbw, 0.5e9, 1e4);
  EXPECT_NEAR(*row.combined_busbw, 1e9, 1e4);
}

TEST(Matching, PairsACapturesLastCollectiveThoughABusyHostScattersTheEnds) {
  // In microseconds, from torch.profiler's traces of two Gloo ranks that were short of cores.
  const Interval times[2][4] = {{{17108, 19760}, {24305, 27157}, {28421, 31632}, {33271, 35277}},
                                {{18138, 24456}, {26412, 26820}, {29310, 34063}, {35004, 35263}}};
  const Nanoseconds steps[2][5] = {{8464, 23463, 27298, 32521, 136194}, {10810, 25642, 28617, 34182, 139278}};
  ScriptedRun run(2);
  for (const int rank : {0, 1}) {
    for (int step = 0; step < 4; ++step) {
      run[rank].step(step, steps[rank][step] * 1000, steps[rank][step + 1] * 1000);
      run[rank].annotate("collective op=allreduce bytes=2112 group=g ranks=2", times[rank][step].start * 1000,
                         times[rank][step].end * 1000);
    }
  }
  const Report report = run.report();
  for (const Rank& rank : report.run.ranks) {
    for (std::size_t index = 0; index < 4; ++index)
      EXPECT_EQ(rank.collectives.matches()[index], MatchIndex(index)) << index;
  }
}

TEST(Matching, PairsAFewCollectivesHoweverLateEachHostNotesTheirEnds) {
  std::mt19937 random(5);  // NOLINT(bugprone-random-generator-seed)
  const auto delay = [&random] { return static_cast<Nanoseconds>(random() % (4 * kMs)); };
  constexpr int kSteps = 4;
  for (int trial = 0; trial < 200; ++trial) {
    ScriptedRun run(2);
    std::array<Nanoseconds, 2> began{};
    for (int step = 0; step < kSteps; ++step) {
      const std::array called{began[0] + delay(), began[1] + delay()};
      for (const std::size_t rank : {0U, 1U}) {
        ScriptedRank& own = run[static_cast<int>(rank)];
        const Nanoseconds end = std::ranges::max(called) + kMs / 10 + delay();
        own.annotate("collective op=allreduce bytes=2112 group=g ranks=2", called[rank], end);
        own.step(step, std::exchange(began[rank], end + kMs / 10), end + kMs / 10);
      }
    }
    const Report report = run.report();
    for (const Rank& rank : report.run.ranks) {
      for (std::size_t index = 0; index < kSteps; ++index)
        ASSERT_EQ(rank.collectives.matches()[index], MatchIndex(index)) << "in trial " << trial;
    }
  }
}

/// Each rank's capture lacks some collectives at either end, and has its own clock, which drifts.
TEST(Matching, SurvivesUnequalCountsOffsetsAndDrift) {
  std::mt19937 random(3);  // NOLINT(bugprone-random-generator-seed)
  for (int trial = 0; trial < 20; ++trial) {
    ScriptedRun run(3);
    constexpr int kCollectives = 200;
    std::vector<Nanoseconds> ends(kCollectives, 20 * kMs);
    for (std::size_t index = 1; index < ends.size(); ++index)
      ends[index] = ends[index - 1] + 15 * kMs + static_cast<Nanoseconds>(random() % (5 * kMs));
    for (int rank = 0; rank < 3; ++rank) {
      run[rank].origin += rank * 3333 * kMs;
      const auto local = [rank](Nanoseconds time) { return time + rank * time / 20'000; };
      for (std::size_t index = random() % 4; index < kCollectives - 3U + static_cast<unsigned>(rank);
           ++index) {
        const Nanoseconds wait = index % 3 == static_cast<unsigned>(rank) ? 0 : 4 * kMs;
        const Nanoseconds end = ends[index] + static_cast<Nanoseconds>(random() % 4000);
        run[rank].kernel("ncclDevKernel_AllReduce", local(end - kMs - wait), local(end - kMs - wait),
                         local(end));
      }
    }
    const Report report = run.report();
    int complete = 0;
    for (const Match& match : report.run.matches) {
      if (!match.complete) continue;
      ++complete;
      ASSERT_NEAR(static_cast<double>(*match.transfer), kMs, 1000);
    }
    ASSERT_GE(complete, kCollectives - 6);
    ASSERT_NEAR(report.run.ranks[2].clock.drift, 100e-6, 3e-6);
    ASSERT_LT(report.run.ranks[2].clock.uncertainty, 4000);
  }
}

TEST(Collectives, ThreeWitnessesOfOneKernelAreOneRecord) {
  ScriptedRun run(2);
  ScriptedRank& rank = run[0];
  rank.allreduce(9, 4096, 0, 10, "timing=kernel bucket=2");
  rank.add(CollectiveCall{rank.origin + 1, rank.origin + 9, 1, Witness::nccl_nvtx, Timing::kernel, false, 0,
                          CollectiveOp::allreduce, 4096});
  rank.add(CollectiveCall{.start = rank.origin + 6,
                          .end = rank.origin + 6,
                          .thread = 1,
                          .witness = Witness::nccl_plugin,
                          .op = CollectiveOp::allreduce,
                          .protocol = rank.intern("SIMPLE")});
  rank.kernel("ncclDevKernel_AllReduce_Sum_f32_RING_LL", 5, 100, 300);
  const Report report = run.report();
  ASSERT_EQ(report.run.ranks[0].collectives.size(), 1U);
  const Collective& merged = report.run.ranks[0].collectives[0];
  EXPECT_EQ(std::tuple(merged.time.length(), merged.bytes, merged.bucket, merged.sequence),
            std::tuple(200, 4096, 2, 9));
  EXPECT_EQ(report.run.text(merged.protocol), "SIMPLE");
  EXPECT_TRUE(report.bandwidth.at(0).lower_bound);
}

TEST(Collectives, TheSendsAndReceivesOfAnAllToAllAreOneRecord) {
  ScriptedRun run(2);
  for (const int rank : {0, 1}) {
    ScriptedRank& own = run[rank];
    own.annotate("collective op=alltoall bytes=4000000 group=0 ranks=2 seq=0 timing=kernel", 0, 10);
    for (const Witness witness : {Witness::nccl_nvtx, Witness::nccl_plugin}) {
      for (const auto op : {CollectiveOp::send, CollectiveOp::recv, CollectiveOp::send, CollectiveOp::recv})
        own.add(CollectiveCall{own.origin + 1, own.origin + 9, 1, witness, Timing::kernel, false, 0, op,
                               2'000'000});
    }
    own.kernel("ncclDevKernel_SendRecv", 5, (1 + rank) * kMs, 3 * kMs);
  }
  const Report report = run.report();
  ASSERT_EQ(report.bandwidth.size(), 1U);
  const BandwidthRow& row = report.bandwidth[0];
  EXPECT_EQ(std::tuple(row.op, row.count, row.busbw, row.lower_bound),
            std::tuple(CollectiveOp::alltoall, 1, 2e9, false));
}

}  // namespace
}  // namespace ampscope::testing
