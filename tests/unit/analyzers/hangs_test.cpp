#include <fmt/format.h>
#include <gtest/gtest.h>

#include "reports/checks.hpp"
#include "support/scripted_run.hpp"

namespace ampscope::testing {
namespace {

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

}  // namespace
}  // namespace ampscope::testing
