// Each loss, repair and guess of the analysis, provoked and counted.
#include <gtest/gtest.h>

#include "support/scripted_run.hpp"

namespace ampscope::testing {
namespace {

void range(ScriptedRank& rank, const char* name, Nanoseconds start, Nanoseconds end) {
  rank.add(Range{rank.origin + start, rank.origin + end, 1, rank.intern(name)});
}

/// Three steps as another profiler shows them: no step, no backward and no size is marked.
Report foreign_run(int ranks, const char* optimizer) {
  ScriptedRun run(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    for (int step = 0; step < 3; ++step) {
      const Nanoseconds at = step * 10 * kMs;
      run[rank].kernel("gemm", at, at, at + 6 * kMs);
      run[rank].kernel("ncclDevKernel_AllReduce", at + 1, at + 6 * kMs, at + 9 * kMs, 8);
      range(run[rank], optimizer, at + 9 * kMs, at + 10 * kMs);
    }
  }
  return run.report();
}

TEST(Notes, CountWhatATraceLeavesToInference) {
  const Report report = foreign_run(3, "Optimizer.step#SGD.step");
  EXPECT_EQ(count_of(report, "steps_from_updates"), 9);
  EXPECT_EQ(count_of(report, "outcomes_inferred"), 9);
  EXPECT_EQ(count_of(report, "collectives_matched_by_time"), 3);
  EXPECT_EQ(count_of(report, "group_size_assumed"), 3);
  EXPECT_EQ(count_of(report, "collectives_without_size"), 3);
  EXPECT_EQ(count_of(report, "purposes_guessed"), 1);
  EXPECT_EQ(count_of(report, "backward_assumed"), 2);
  EXPECT_EQ(count_of(foreign_run(1, "Optimizer.step#FusedAdam.step"), "outcomes_unknown"), 3);
}

TEST(Notes, CountStepsWhoseNumbersFall) {
  ScriptedRun run(1);
  for (const int step : {0, 1, 2, 3}) run[0].step(5 + step % 2, step * kMs, (step + 1) * kMs);
  const Report report = run.report();
  EXPECT_EQ(count_of(report, "steps_renumbered"), 4);
  EXPECT_EQ(report.run.ranks[0].steps.back().number, 3);
}

TEST(Notes, CountKernelsWithoutALaunch) {
  ScriptedRun run(1);
  run[0].kernel("gemm", 0, 0, kMs);
  run[0].add(Kernel{run[0].origin + kMs, run[0].origin + 2 * kMs, 0, 7, run[0].intern("gemm"), 99});
  const Report report = run.report();
  EXPECT_EQ(count_of(report, "work_without_launch"), 1);
  EXPECT_EQ(report.lanes.at(0).lane->total.compute, 2 * kMs);
}

TEST(Notes, CountCollectivesThatWereLaunchedTogether) {
  for (const int kernels : {1, 2}) {
    ScriptedRun run(1);
    for (const char* group : {"a", "b"})
      run[0].annotate(std::string("collective op=allreduce bytes=4096 ranks=2 timing=kernel group=") + group,
                      0, 10);
    for (int index = 0; index < kernels; ++index)
      run[0].kernel("ncclDevKernel_AllReduce", 2 + index, 20, 30, index);
    const Report report = run.report();
    EXPECT_EQ(count_of(report, "collectives_sharing_a_kernel"), kernels == 1 ? 2 : 0);
    EXPECT_EQ(count_of(report, "collectives_paired_by_order"), kernels == 2 ? 2 : 0);
  }
}

TEST(Notes, CountProcessesThatAreNoRankOfTheirOwn) {
  ScriptedRun run(5);
  for (const int process : {0, 1, 2, 3})
    run[process].step(0, process == 1 ? 5 * kMs : 0, process == 1 ? 6 * kMs : kMs);
  run[1].process().rank = 0;  // After a restart.
  run[3].process().rank = 2;  // At the same time.
  run[4].process().rank_source = RankSource::environment;
  range(run[4], "loading", 0, kMs);
  const Report report = run.report();
  EXPECT_EQ(count_of(report, "earlier_runs_left_out"), 1);
  EXPECT_EQ(count_of(report, "rank_claimed_twice"), 2);
  EXPECT_EQ(count_of(report, "rank_from_order"), 2);
  EXPECT_EQ(count_of(report, "other_processes"), 1);
  EXPECT_EQ(count_of(report, "ranks_missing"), 2);
  EXPECT_EQ(report.run.ranks.at(0).traced->pid, 1);
}

TEST(Notes, CountRowsThatABaselineOfOtherRanksCovers) {
  ScriptedRun run(2);
  for (const int rank : {0, 1}) run[rank].allreduce(0, 1 << 20, 0, kMs);
  const Report report =
      run.report({{.op = CollectiveOp::allreduce, .bytes = 1 << 20, .ranks = 8, .busbw = 1e9}});
  EXPECT_EQ(count_of(report, "baseline_of_other_size"), 1);
}

TEST(Sources, ALogJoinsTheRankThatItIsOf) {
  ScriptedRun run(2);
  run[0].step(0, 0, kMs);
  run[1].process().shows = {.times = false};
  run[1].process().rank = 0;
  run[1].add(Update{.step = 0, .outcome = Outcome::applied, .scale = 1024});
  const Report report = run.report();
  ASSERT_EQ(report.run.ranks.size(), 1U);
  EXPECT_EQ(std::tuple(report.run.ranks[0].logs.size(), report.summary.steps, report.amp.final_scale),
            std::tuple(1, 1, 1024));
}

TEST(Sources, ARankThatALogShowsStoppedIsNotFinishedWhicheverPartIsReadFirst) {
  for (const int stopped : {0, 1}) {
    ScriptedRun run(2);
    for (const int part : {0, 1}) {
      run[part].process() = {.source = "train.log", .shows = {.times = false}, .rank = 0};
      run[part].add(Update{.step = 0, .outcome = Outcome::applied});
      run[part].process().rank_source = RankSource::metadata;
    }
    run[stopped].process().state = ProcessState::abandoned;
    EXPECT_EQ(run.report().run.ranks.at(0).process().state, ProcessState::abandoned) << stopped;
  }
}

}  // namespace
}  // namespace ampscope::testing
