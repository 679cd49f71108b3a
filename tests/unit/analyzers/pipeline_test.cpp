#include <gtest/gtest.h>

#include "support/scripted_run.hpp"

namespace ampscope::testing {
namespace {

/// GPipe's schedule on CPUs. A chunk's backward pass takes twice its forward pass, and the optimizer 7 ms.
struct GpipeJob {
  std::vector<int> forward_ms;  ///< Of a chunk, on each stage.
  int chunks = 4;
  Nanoseconds transfer = 1;
  bool announced = true;
  enum class Messages { numbered, with_peers, unnamed_kernels } messages = Messages::numbered;
  int late_stage = -1;  ///< Its optimizer takes 40 ms more.

  Report run() const {
    const int stages = static_cast<int>(forward_ms.size());
    ScriptedRun script(stages);
    if (announced)
      script[0].mark("config stages=" + std::to_string(stages) + " chunks=" + std::to_string(chunks));
    std::vector<Nanoseconds> starts(forward_ms.size());
    for (int step = 0; step < 10; ++step) {
      std::vector<Nanoseconds> now = starts;
      for (const int way : {1, -1}) {
        for (int chunk = 0; chunk < chunks; ++chunk) pass(script, now, way, step * chunks + chunk);
      }
      const Nanoseconds agreed = std::ranges::max(now) + 1;
      for (int stage = 0; stage < stages; ++stage) {
        script[stage].allreduce(step, 8, now[stage], agreed);
        const Nanoseconds start = std::exchange(starts[stage], agreed + (stage == late_stage ? 47 : 7) * kMs);
        work(script[stage], "optimizer", agreed, starts[stage]);
        script[stage].step(step, start, starts[stage]);
      }
    }
    return script.report();
  }

  void work(ScriptedRank& rank, const char* phase, Nanoseconds start, Nanoseconds end) const {
    rank.annotate(phase, start, end);
    if (messages == Messages::unnamed_kernels) rank.kernel("gemm", start, start, end);
  }

  void message(ScriptedRank& rank, const std::string& op, int from, int to, int sequence,
               Interval time) const {
    if (messages == Messages::unnamed_kernels)
      return rank.kernel("ncclDevKernel_SendRecv", time.start, time.start, time.end, 8);
    const std::string fields = messages == Messages::numbered
                                   ? " ranks=2 group=" + std::to_string(from) + ':' + std::to_string(to) +
                                         " seq=" + std::to_string(sequence)
                                   : " group=world ranks=" + std::to_string(forward_ms.size()) +
                                         " peer=" + std::to_string(op == "send" ? to : from);
    rank.annotate("collective bytes=1000 op=" + op + fields, time.start, time.end);
  }

  void pass(ScriptedRun& script, std::vector<Nanoseconds>& now, int way, int sequence) const {
    const int stages = static_cast<int>(now.size());
    const int first = way > 0 ? 0 : stages - 1;
    for (int stage = first; stage >= 0 && stage < stages; stage += way) {
      if (stage != first) {
        const int from = stage - way;
        const Nanoseconds arrival = std::max(now[from], now[stage]) + transfer;
        message(script[from], "send", from, stage, sequence, {now[from], arrival});
        message(script[stage], "recv", from, stage, sequence, {now[stage], arrival});
        now[stage] = arrival;
      }
      const Nanoseconds end = now[stage] + forward_ms[stage] * kMs * (way > 0 ? 1 : 2);
      work(script[stage], way > 0 ? "forward" : "backward", now[stage], end);
      now[stage] = end;
    }
  }
};

TEST(Pipeline, BalancedStagesHaveTheBubbleOfTheFormula) {
  for (const auto& [stages, chunks, bubble] :
       {std::tuple(2, 1, 0.5), {2, 4, 0.2}, {4, 5, 0.375}, {3, 38, 0.05}}) {
    const Report report = GpipeJob{std::vector(stages, 10), chunks}.run();
    EXPECT_NEAR(report.pipeline->bubble_share.value(), bubble, 1e-6);
    EXPECT_DOUBLE_EQ(report.pipeline->ideal_bubble_share.value(), bubble);
    for (const StageResult& stage : report.pipeline->stages) {
      EXPECT_EQ(stage.work, chunks * 30 * kMs);
      EXPECT_NEAR(stage.bubble.value(), (stages - 1) * 30 * kMs, 1000);
    }
    const Finding* told = finding(report, "pipeline_bubble");
    ASSERT_EQ(told != nullptr, bubble > 0.1);
    if (told != nullptr) {
      EXPECT_NEAR(told->cost.value(), (stages - 1) * 30 * kMs, 1000);
    }
    EXPECT_EQ(report.findings.size(), told != nullptr ? 1 : 0);
  }
}

TEST(Pipeline, SendsAndReceivesSplitIntoWaitAndTransfer) {
  const Report report = GpipeJob{{10, 10}, 1, 2 * kMs}.run();
  const auto times = [&](int rank) {
    const StageResult& stage = report.pipeline->stages.at(rank);
    return std::tuple(stage.send.value() / kMs, stage.receive.value() / kMs, stage.transfer.value() / kMs);
  };
  // The first stage waits for the other's 30 ms and both messages, and the second for 10 ms and one.
  EXPECT_EQ(times(0), std::tuple(2, 34, 4));
  EXPECT_EQ(times(1), std::tuple(2, 12, 4));
}

TEST(Pipeline, ASlowStageCostsItsExcessAndBalancingSavesAPart) {
  const Report uneven = GpipeJob{{10, 40, 10}, 8}.run();
  const Report even = GpipeJob{{20, 20, 20}, 8}.run();
  const Finding& first = uneven.findings.at(0);
  EXPECT_EQ(gist(first), std::tuple("unbalanced_stages", 1, ""));
  const Report light = GpipeJob{{10, 10, 10}, 8}.run();
  EXPECT_NEAR(first.cost.value(), *uneven.summary.step_time() - *light.summary.step_time(), 1000);
  EXPECT_NEAR(first.gain->time, *uneven.summary.step_time() - *even.summary.step_time(), 1000);
  EXPECT_EQ(finding(uneven, "straggler"), nullptr);
}

TEST(Pipeline, IsFoundFromItsMessagesAlone) {
  using enum GpipeJob::Messages;
  for (const auto messages : {numbered, with_peers, unnamed_kernels}) {
    const Report report =
        GpipeJob{
            .forward_ms = {10, 10, 10, 16}, .transfer = kMs / 100, .announced = false, .messages = messages}
            .run();
    const PipelineResult& pipeline = report.pipeline.value();
    EXPECT_EQ(std::tuple(pipeline.stage_count, pipeline.chunks), std::tuple(4, 4));
    // The schedule takes 3 x 30 + 4 x 48 ms, of which the mean stage works for 138.
    EXPECT_NEAR(pipeline.bubble_share.value(), 1 - 138.0 / 282, 0.001);
    EXPECT_NEAR(pipeline.stages.at(0).transfer.value(), 0.08 * kMs, 10);
    EXPECT_EQ(finding(report, "unbalanced_stages")->rank, RankNumber{3});
    EXPECT_EQ(report.findings.size(), 2U);
    EXPECT_EQ(count_of(report, "pipeline_inferred"), 1);
  }
}

TEST(Pipeline, AStageThatIsLateCostsWhatTheBubbleDoesNotHide) {
  const Nanoseconds on_time = *GpipeJob{{30, 30, 30}, 1}.run().summary.step_time();
  for (const int stage : {0, 2}) {
    const Report report = GpipeJob{.forward_ms = {30, 30, 30}, .chunks = 1, .late_stage = stage}.run();
    const Finding* late = finding(report, "straggler");
    // The last stage has nothing to do for the step's first 60 ms anyway.
    ASSERT_EQ(late != nullptr, stage == 0);
    EXPECT_NEAR(late != nullptr ? late->cost.value() : 0, *report.summary.step_time() - on_time, 1000);
  }
}

TEST(Pipeline, ARingOfMessagesIsNone) {
  ScriptedRun run(4);
  for (int rank = 0; rank < 4; ++rank) {
    for (int step = 0; step < 5; ++step) {
      const Nanoseconds at = step * 10 * kMs;
      run[rank].step(step, at, at + 10 * kMs);
      run[rank].annotate("forward", at, at + 9 * kMs);
      for (const auto& [op, peer] : {std::pair("send", (rank + 1) % 4), {"recv", (rank + 3) % 4}})
        run[rank].annotate(
            std::string("collective group=world ranks=4 op=") + op + " peer=" + std::to_string(peer),
            at + 9 * kMs, at + 10 * kMs);
    }
  }
  const Report report = run.report();
  EXPECT_EQ(report.pipeline->stages.at(0).transfer, kMs);
  EXPECT_FALSE(report.pipeline->stages.at(0).bubble);
  EXPECT_FALSE(report.pipeline->bubble_share);
}

TEST(Pipeline, AHangIsFollowedDownTheStagesUnlessTheyMoveOn) {
  for (const bool moves_on : {false, true}) {
    ScriptedRun run(3);
    for (const int rank : {0, 1}) {
      const std::string link = " ranks=2 group=" + std::to_string(rank + 1) + ':' + std::to_string(rank);
      run[rank + 1].annotate("collective op=send seq=0" + link, 0, kMs);
      run[rank].annotate("collective op=recv seq=0" + link, 0, kMs);
      run[rank].annotate("collective op=recv seq=1" + link, 2 * kMs, 60'000 * kMs, true);
      if (moves_on) run[rank].annotate("forward", 59'000 * kMs, 59'900 * kMs);
    }
    run[2].annotate("backward", 2 * kMs, 60'000 * kMs, true);
    const Report report = run.report();
    const Finding* hang = finding(report, "hang");
    ASSERT_EQ(hang == nullptr, moves_on);
    if (hang != nullptr) {
      EXPECT_EQ(gist(*hang), std::tuple("hang", 2, "backward"));
    }
  }
}

}  // namespace
}  // namespace ampscope::testing
