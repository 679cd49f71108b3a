#include <gtest/gtest.h>

#include "support/scripted_run.hpp"

namespace ampscope::testing {
namespace {

/// GPipe's schedule on CPUs. A chunk's backward pass takes twice its forward pass, and the optimizer 7 ms.
struct Schedule {
  std::vector<int> forward_ms;  ///< Of a chunk, on each stage.
  int chunks = 4;
  Nanoseconds transfer = 1;
  bool announced = true;

  Report run() const {
    const int stages = static_cast<int>(forward_ms.size());
    ScriptedRun script(stages);
    if (announced)
      script[0].mark("config stages=" + std::to_string(stages) + " chunks=" + std::to_string(chunks));
    Nanoseconds start = 0;
    for (int step = 0; step < 10; ++step) {
      std::vector<Nanoseconds> now(forward_ms.size(), start);
      for (const int way : {1, -1}) {
        for (int chunk = 0; chunk < chunks; ++chunk) pass(script, now, way, step * chunks + chunk);
      }
      const Nanoseconds agreed = now.front() + 1;
      for (int stage = 0; stage < stages; ++stage) {
        script[stage].allreduce(step, 8, now[stage], agreed);
        script[stage].annotate("optimizer", agreed, agreed + 7 * kMs);
        script[stage].step(step, start, agreed + 7 * kMs);
      }
      start = agreed + 7 * kMs;
    }
    return script.report();
  }

  void pass(ScriptedRun& script, std::vector<Nanoseconds>& now, int way, int sequence) const {
    const int stages = static_cast<int>(now.size());
    const int first = way > 0 ? 0 : stages - 1;
    for (int stage = first; stage >= 0 && stage < stages; stage += way) {
      if (stage != first) {
        const int from = stage - way;
        const std::string fields = " bytes=1000 ranks=2 group=" + std::to_string(from) + ':' +
                                   std::to_string(stage) + " seq=" + std::to_string(sequence);
        const Nanoseconds arrival = std::max(now[from], now[stage]) + transfer;
        script[from].annotate("collective op=send" + fields, now[from], arrival);
        script[stage].annotate("collective op=recv" + fields, now[stage], arrival);
        now[stage] = arrival;
      }
      const Nanoseconds end = now[stage] + forward_ms[stage] * kMs * (way > 0 ? 1 : 2);
      script[stage].annotate(way > 0 ? "forward" : "backward", now[stage], end);
      now[stage] = end;
    }
  }
};

TEST(Pipeline, BalancedStagesHaveTheBubbleOfTheFormula) {
  for (const auto& [stages, chunks, bubble] :
       {std::tuple(2, 1, 0.5), {2, 4, 0.2}, {4, 5, 0.375}, {3, 38, 0.05}}) {
    const Report report = Schedule{std::vector(stages, 10), chunks}.run();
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
  const Report report = Schedule{{10, 10}, 1, 2 * kMs}.run();
  const auto times = [&](int rank) {
    const StageResult& stage = report.pipeline->stages.at(rank);
    return std::tuple(stage.send / kMs, stage.receive / kMs, stage.transfer.value() / kMs);
  };
  // The first stage waits for the other's 30 ms and both messages, and the second for 10 ms and one.
  EXPECT_EQ(times(0), std::tuple(2, 34, 4));
  EXPECT_EQ(times(1), std::tuple(2, 12, 4));
}

TEST(Pipeline, ASlowStageCostsWhatBalancingSaves) {
  const Report uneven = Schedule{{10, 40, 10}, 8}.run();
  const Report even = Schedule{{20, 20, 20}, 8}.run();
  const Finding& first = uneven.findings.at(0);
  EXPECT_EQ(gist(first), std::tuple("unbalanced_stages", 1, ""));
  EXPECT_NEAR(first.cost.value(), *uneven.summary.step_time() - *even.summary.step_time(), 1000);
  EXPECT_EQ(finding(uneven, "straggler"), nullptr);
}

TEST(Pipeline, SendsAloneGiveNoBubble) {
  const Report report = Schedule{.forward_ms = {10, 10}, .announced = false}.run();
  EXPECT_GT(report.pipeline->stages.at(0).receive, 0);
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
