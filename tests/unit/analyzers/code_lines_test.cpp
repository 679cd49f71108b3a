// Which line has grown, and what a rank's stacks are allowed to explain.
#include <gmock/gmock.h>

#include "support/scripted_run.hpp"

namespace ampscope::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::IsEmpty;

/// Milliseconds by line, in one function.
CodeTimes function_with(const std::map<int, double>& lines, const std::string& folder = "/a/",
                        double error = 0) {
  CodeTimes times;
  for (const auto& [line, time] : lines)
    times[{{folder + "train.py", line, "main", true}}] = {time * kMs, std::pow(error * kMs, 2)};
  return times;
}

std::pair<int, Nanoseconds> grown(const std::map<int, double>& before, const std::map<int, double>& after) {
  const auto lines = grown_lines(function_with(before), function_with(after, "/b/"), Lines::may_have_moved);
  return lines.empty() ? std::pair(0, Nanoseconds{0}) : std::pair(lines[0].place.line, lines[0].time / kMs);
}

TEST(GrownLines, AreFoundWhereverAnEditHasMovedTheFunction) {
  EXPECT_EQ(grown({{10, 40}, {12, 5}}, {{10, 40}, {12, 10}}), std::pair(12, 5L));
  EXPECT_EQ(grown({{10, 10}, {12, 5}}, {{17, 15}, {19, 5}}), std::pair(17, 5L));
  EXPECT_EQ(grown({{10, 40}, {12, 20}}, {{10, 40}, {12, 5}, {13, 20}}), std::pair(12, 5L));
  EXPECT_EQ(grown({{10, 40}, {12, 20}}, {{10, 40}, {11, 5}, {13, 20}}), std::pair(11, 5L));
  EXPECT_EQ(grown({{10, 40}, {12, 20}}, {{13, 40}, {15, 20}}).second, 0);
  EXPECT_EQ(grown({{10, 40}, {12, 20}}, {{10, 40}, {15, 20}}).second, 0);
}

TEST(GrownLines, AreFoundWhereTheyPushedTheHeaviestLineDown) {
  EXPECT_EQ(grown({{6, 10}, {7, 20}}, {{6, 10}, {7, 6}, {8, 20}}), std::pair(7, 6L));
  EXPECT_EQ(grown({{6, 10}, {7, 20}}, {{6, 10}, {7, 14}, {8, 20}}), std::pair(7, 14L));
  EXPECT_EQ(grown({{6, 10}, {7, 20}}, {{8, 10}, {10, 30}, {11, 20}}), std::pair(10, 30L));
}

TEST(GrownLines, AreFoundInAScriptOfAnotherName) {
  const auto lines = grown_lines(function_with({{6, 10}, {7, 20}}),
                                 function_with({{7, 10}, {8, 6}, {9, 20}}, "/a/new_"), Lines::may_have_moved);
  ASSERT_EQ(lines.size(), 1);
  EXPECT_EQ(std::pair(lines[0].place.line, lines[0].time), std::pair(8, 6 * kMs));
}

TEST(GrownLines, LeaveOutCodeThatWasMovedToAnotherFunction) {
  const auto after = [](double added) {
    CodeTimes times = function_with({{11, added}});
    times[{{"/a/train.py", 2, "train_step", true}}] = {10 * kMs};
    times[{{"/a/train.py", 3, "train_step", true}}] = {20 * kMs};
    return times;
  };
  const CodeTimes before = function_with({{6, 10}, {7, 20}});
  EXPECT_THAT(grown_lines(before, after(6), Lines::may_have_moved), IsEmpty());
  EXPECT_EQ(grown_lines(before, after(200), Lines::may_have_moved).at(0).place.line, 11);
}

TEST(GrownLines, LeaveOutWhatSamplingExplains) {
  EXPECT_THAT(grown_lines(function_with({{10, 40}}, "/a/", 2), function_with({{10, 45}}, "/a/", 2)),
              IsEmpty());
}

TEST(GrownLines, SayWhenAWholeFunctionIsSlower) {
  const auto lines = grown_lines({}, function_with({{1, 3}, {2, 4}, {3, 3}}));
  ASSERT_EQ(lines.size(), 1);
  EXPECT_EQ(std::tuple(lines[0].is_spread, lines[0].place.line, lines[0].time),
            std::tuple(true, 2, 10 * kMs));
}

TEST(GrownLines, NameThePackagesLineUnderTheUsers) {
  const Frame start{"/a/run.py", 9, "<module>", true};
  const Frame step{"/site-packages/transformers/trainer.py", 100, "training_step"};
  const Frame log{"/site-packages/transformers/trainer.py", 200, "log"};
  const auto lines = grown_lines({{{step, start}, {80}}}, {{{step, start}, {80}}, {{log, start}, {20}}});
  ASSERT_EQ(lines.size(), 1);
  EXPECT_EQ(std::tuple(lines[0].place, lines[0].inside), std::tuple(start, std::optional(log)));
}

TEST(CodeOwners, TellTheUsersFilesFromThoseThatAreInstalledOrGenerated) {
  EXPECT_EQ(owner_of("/home/a/torch/train.py"), CodeOwner::user);
  EXPECT_EQ(owner_of("/usr/lib/python3/dist-packages/tqdm/std.py"), CodeOwner::package);
  EXPECT_EQ(owner_of("/env/lib/python3.12/site-packages/torchtitan/train.py"), CodeOwner::package);
  EXPECT_EQ(owner_of("/env/lib/python3.12/site-packages/torch/_tensor.py"), CodeOwner::runtime);
  EXPECT_EQ(owner_of("/env/lib/python3.12/json/encoder.py"), CodeOwner::runtime);
  EXPECT_EQ(owner_of("/scratch/cache/ab/c" + std::string(51, 'q') + ".py"), CodeOwner::runtime);
}

/// One GPU rank. A step's host spends 30 ms at line 1 while a kernel runs, and 20 ms at line 2 while none
/// does.
Report half_idle_job() {
  ScriptedRun script(1);
  for (int step = 0; step < 20; ++step) {
    const Nanoseconds start = 50 * kMs * step;
    script[0].step(step, start, start + 50 * kMs);
    script[0].kernel("gemm", start, start, start + 30 * kMs);
    script[0].kernel("add", start + 49 * kMs, start + 49 * kMs, start + 50 * kMs);
    for (int sample = 0; sample < 10; ++sample) {
      script[0].mark(
          "stack_sample span_ns=5000000 frames=train.py%09" + std::to_string(sample < 6 ? 1 : 2) + "%09f",
          start + sample * 5 * kMs + kMs);
    }
  }
  return script.report();
}

TEST(Sources, OnAGpuAreOnlyTheLinesDuringWhichItIsIdle) {
  const Report report = half_idle_job();
  const Finding* idle = finding(report, "launch_bound");
  ASSERT_NE(idle, nullptr);
  ASSERT_EQ(idle->lines.size(), 1);
  EXPECT_THAT(worded(*idle).message, HasSubstr("19.0 ms is spent in f (train.py:2)"));
}

TEST(Sources, OfASlowdownAreNotThoseOfTheStallsAfterIt) {
  ScriptedRun script(1);
  Nanoseconds now = 0;
  const auto spend = [&](int line, int milliseconds) {
    for (const Nanoseconds end = now + milliseconds * kMs; now < end; now += 5 * kMs)
      script[0].mark("stack_sample span_ns=5000000 frames=a.py%09" + std::to_string(line) + "%09f",
                     now + kMs);
  };
  for (int step = 0; step < 60; ++step) {
    const Nanoseconds start = now;
    spend(1, 40);
    if (step >= 30) spend(2, 40);
    if (step == 40 || step == 50) spend(3, 2000);
    script[0].annotate("forward", start, now);
    script[0].step(step, start, now);
  }
  const Report report = script.report();
  const Finding* slowdown = finding(report, "slowdown");
  ASSERT_NE(slowdown, nullptr);
  EXPECT_THAT(worded(*slowdown).message, HasSubstr("40.0 ms more in f (a.py:2)"));
}

TEST(Sources, OfCollectivesOnAGpuAreTheirCallersThoughTheKernelsRunLater) {
  ScriptedRun script(2);
  for (int rank = 0; rank < 2; ++rank) {
    for (int step = 0; step < 20; ++step) {
      const Nanoseconds start = 50 * kMs * step;
      script[rank].step(step, start, start + 50 * kMs);
      script[rank].kernel("gemm", start, start, start + 30 * kMs);
      for (const auto& [line, from, until] : {std::tuple(1, 30, 31), {2, 31, 50}}) {
        const Nanoseconds call = start + line * kMs;
        if (step == 9)
          script[rank].mark("stack_sample span_ns=0 frames=a.py%09" + std::to_string(line) + "%09f",
                            call - 1);
        script[rank].allreduce(2 * step + line, 4, call, call + 5, "timing=kernel");
        script[rank].kernel("ncclDevKernel", call + 2, start + from * kMs, start + until * kMs, 8);
      }
      script[rank].mark("stack_sample span_ns=5000000 frames=a.py%093%09f", start + 40 * kMs);
    }
  }
  const Report report = script.report();
  const Finding* exposed = finding(report, "exposed_comm");
  ASSERT_NE(exposed, nullptr);
  EXPECT_THAT(worded(*exposed).message, HasSubstr("once per step in f (a.py:2), and exposes 19.0 ms"));
}

}  // namespace
}  // namespace ampscope::testing
