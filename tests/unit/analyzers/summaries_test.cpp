// Runs in which most steps have only a summary.
#include <fmt/format.h>
#include <gmock/gmock.h>

#include "analyzers/process/calls.hpp"
#include "support/scripted_run.hpp"

namespace ampscope::testing {
namespace {

using ::testing::IsEmpty;

/// Two data-parallel ranks on CPUs. A step fetches for 1 ms, computes for 90, and ends with an allreduce
/// of 9.
struct LongRun {
  int steps = 3000;
  std::function<bool(int)> has_detail = [](int step) {
    return step < 200 || (step % 1000 >= 445 && step % 1000 < 455);
  };
  /// What rank 1 loses in a step, and where.
  std::function<Nanoseconds(int)> delay = [](int) { return 0; };
  Phase phase = Phase::data;
  int evaluates_every = 0;

  void script(ScriptedRank& rank, bool is_late) const {
    Nanoseconds start = 0;
    for (int step = 0; step < steps; ++step) {
      if (step > 0 && has_detail(step) != has_detail(step - 1))
        rank.mark(has_detail(step) ? "detail_start" : "detail_stop", start);
      const Nanoseconds begun = start;
      if (evaluates_every > 0 && step % evaluates_every == evaluates_every - 1) {
        rank.annotate("evaluation", start, start + 2000 * kMs);
        start += 2000 * kMs;
      }
      const auto lost_in = [&](Phase where) { return is_late && where == phase ? delay(step) : 0; };
      const Nanoseconds fetched = start + kMs + lost_in(Phase::data);
      const Nanoseconds forward = fetched + 30 * kMs + lost_in(Phase::forward);
      const Nanoseconds ready = forward + 60 * kMs + lost_in(Phase::backward);
      const Nanoseconds end = start + 100 * kMs + delay(step);
      rank.annotate("data", start, fetched);
      rank.annotate("forward", fetched, forward);
      rank.annotate("backward", forward, end);
      if (has_detail(step)) {
        rank.allreduce(step, 1 << 20, ready, end, "purpose=gradients");
        rank.annotate("blocked", ready, end);
      }
      rank.mark(fmt::format("collectives step={} purpose=gradients count=1 bytes={}", step, 1 << 20), end);
      rank.step(step, begun, end);
      start = end;
    }
  }

  Report report() const {
    std::vector<Source> sources;
    for (const int number : {0, 1}) {
      sources.push_back({"script", 0, [this, number](const ReadContext& context) {
                           ScriptedRank rank(context.sink, scripted_process(number, 2));
                           script(rank, number == 1);
                           rank.finish();
                         }});
    }
    Collector collector;
    for (const Source& source : with_calls_read(sources)) source.read({collector});
    return analyze(collector.take_run(), {});
  }

  LongRun with_all_detail() const {
    LongRun all = *this;
    all.has_detail = [](int) { return true; };
    return all;
  }
};

auto gists(const Report& report) {
  std::vector<decltype(gist(Finding()))> all;
  for (const Finding& each : report.findings) {
    if (each.severity > Severity::info) all.push_back(gist(each));
  }
  return all;
}

TEST(Summaries, TotalsAndSplitsAreThoseOfAllDetail) {
  const LongRun run{.evaluates_every = 250};
  const Report some = run.report();
  const Report all = run.with_all_detail().report();
  EXPECT_EQ(some.summary.windows.steps_with_detail, 230);
  EXPECT_EQ(some.summary.steps, 3000);
  EXPECT_EQ(some.run_time->parts.times, all.run_time->parts.times);
  EXPECT_EQ(some.run_time->parts[RunPart::evaluation], 12 * (2000 * kMs));
  EXPECT_EQ(some.summary.split->compute.mean, all.summary.split->compute.mean);
  EXPECT_EQ(some.communication.find(Purpose::gradients)->count, 1);
  EXPECT_EQ(some.run.ranks[0].collective_sums.at(Purpose::gradients).bytes, std::int64_t{3000} << 20);
  EXPECT_EQ(gists(some), gists(all));
}

TEST(Summaries, ARankThatIsLateInTheFirstWindowOnlyIsNoStraggler) {
  const LongRun run{.steps = 10'000, .delay = [](int step) { return step < 200 ? 40 * kMs : 0; }};
  EXPECT_EQ(finding(run.report(), "straggler"), nullptr);
}

TEST(Summaries, ARankThatIsLateInAllButTheFirstWindowIsOne) {
  const LongRun run{.steps = 10'000, .delay = [](int step) { return step >= 440 ? 40 * kMs : 0; }};
  const Report report = run.report();
  EXPECT_EQ(gists(report), gists(run.with_all_detail().report()));
  ASSERT_NE(finding(report, "straggler"), nullptr);
  EXPECT_NEAR(*finding(report, "straggler")->cost, 38 * kMs, 2 * kMs);
}

TEST(Summaries, StallsOutsideWindowsNameTheirRankUnlessTheirPhaseIsWhereRanksWait) {
  for (const Phase phase : {Phase::data, Phase::forward, Phase::backward}) {
    const Report report =
        LongRun{.delay = [](int step) { return step > 500 && step % 20 == 17 ? 900 * kMs : 0; },
                .phase = phase}
            .report();
    const Finding* stalls = finding(report, "stalls");
    ASSERT_NE(stalls, nullptr);
    const bool can_tell = phase != Phase::backward;
    EXPECT_EQ(stalls->rank, can_tell ? std::optional(RankNumber{1}) : std::nullopt);
    EXPECT_EQ(stalls->phase, can_tell ? std::optional(phase) : std::nullopt);
  }
}

/// The GPU takes 38 ms a step. Its host takes 2 ms, and waits for it in every tenth.
Report host_ahead_of_its_gpu(bool has_events) {
  ScriptedRun run(1);
  run[0].mark("process device=0");
  Nanoseconds start = 0;
  for (int step = 0; step < 60; ++step) {
    const bool waits = step % 10 == 9;
    const Nanoseconds end = waits ? 38 * kMs * (step + 1) : start + 2 * kMs;
    run[0].step(step, std::exchange(start, end), end);
    if (has_events)
      run[0].mark(fmt::format("timing step={} duration_ns={}", step, 38 * kMs), 380 * kMs * (step / 10 + 1));
  }
  return run.report();
}

TEST(Summaries, EventsGiveTheStepsOfAHostThatRunsAhead) {
  const Report report = host_ahead_of_its_gpu(true);
  EXPECT_EQ(report.summary.duration->min, 38 * kMs);
  EXPECT_EQ(report.summary.duration->max, 38 * kMs);
  EXPECT_EQ(count_of(report, "host_times_only"), 0);
  EXPECT_THAT(report.findings, IsEmpty());
}

/// The GPU takes 8 ms a step, and 100 for an evaluation. Its host launches each in 1 ms, and waits for the
/// GPU only in a save, every 50 steps, which then takes 20 ms of its own.
TEST(Summaries, PausesCostWhatTheDeviceLostAndNotWhatTheHostWaited) {
  ScriptedRun run(1);
  run[0].mark("process device=0");
  run[0].mark("detail_stop");
  Nanoseconds host = 0;
  Nanoseconds device = 0;
  for (int step = 0; step < 1000; ++step) {
    const Nanoseconds begun = host;
    const Nanoseconds device_began = device;
    if (step % 100 == 25) {
      run[0].annotate("evaluation", host, host + kMs);
      host += kMs;
      device += 100 * kMs;
    }
    if (step % 50 == 0 && step > 0) {
      device += 20 * kMs;
      run[0].annotate("checkpoint", std::exchange(host, device), device);
    }
    host += kMs;
    device += 8 * kMs;
    run[0].step(step, begun, host);
    run[0].mark(fmt::format("timing step={} duration_ns={}", step, device - device_began), device);
  }
  const Report report = run.report();
  EXPECT_EQ(report.run_time->losses.at(Cause::evaluation).time, 10 * (100 * kMs));
  EXPECT_EQ(report.run_time->losses.at(Cause::checkpoint).time, 19 * (20 * kMs));
  EXPECT_EQ(report.run_time->parts[RunPart::stalls], 0);
  EXPECT_EQ(finding(report, "slowdown"), nullptr);
}

TEST(Summaries, ASlowdownIsExplainedThoughTheFastestStepsHaveNoDetail) {
  const Report report = LongRun{
      .has_detail = [](int step) { return step < 200 || (step >= 2740 && step < 2760); },
      .delay =
          [](int step) {
            return step >= 2700 ? 200 * kMs : step < 1000 ? 40 * kMs : 0;
          }}.report();
  ASSERT_NE(finding(report, "slowdown"), nullptr);
  EXPECT_EQ(gist(*finding(report, "slowdown")), std::tuple("slowdown", 1, "data"));
}

TEST(Summaries, AWindowThatWasSlowItselfIsNotTakenForTheUsual) {
  const Report report = LongRun{
      .has_detail = [](int step) { return step < 200 || step / 20 == 25 || step / 20 == 137; },
      .delay =
          [](int step) {
            return step >= 2700 || step / 200 == 2 ? 200 * kMs : step < 400 ? 40 * kMs : 0;
          }}.report();
  for (const Finding& each : report.findings) {
    if (each.id != FindingId::slowdown) continue;
    EXPECT_EQ(gist(each), std::tuple("slowdown", 1, "data"));
  }
  EXPECT_EQ(report.run_time->slowdowns.back().ranks, std::vector{RankNumber{1}});
}

TEST(Summaries, WithoutEventsOnlyTheMeanOfItsStepsIsBelieved) {
  const Report report = host_ahead_of_its_gpu(false);
  EXPECT_NEAR(*report.summary.step_time(), 38 * kMs, kMs);
  EXPECT_EQ(count_of(report, "host_times_only"), 60);
  EXPECT_THAT(report.findings, IsEmpty());
}

}  // namespace
}  // namespace ampscope::testing
