#include "tracer/capture/library/detail_schedule.hpp"

#include <gmock/gmock.h>

#include <functional>
#include <random>

namespace ampscope::capture {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::Pair;
using Verdict = DetailSchedule::Verdict;
using Spans = std::vector<std::pair<std::int64_t, std::int64_t>>;

constexpr std::int64_t kMs = 1'000'000;

struct Job {
  std::int64_t steps = 0;
  std::function<std::int64_t(std::int64_t)> time_of = [](std::int64_t) { return 200 * kMs; };
  std::uint64_t bytes_a_step = 1000;
  std::int64_t first_step = 0;
  std::int64_t saves_every = 0;
};

struct Windows {
  Spans all;
  Spans wanted;

  std::int64_t steps_from(std::int64_t first) const {
    std::int64_t steps = 0;
    for (const auto& [start, end] : all) steps += start >= first ? end - start : 0;
    return steps;
  }
};

void extend(Spans& spans, std::int64_t step) {
  if (spans.empty() || spans.back().second != step) spans.emplace_back(step, step);
  ++spans.back().second;
}

Windows windows_of(const Job& job, spool::Manifest manifest = {}) {
  DetailSchedule schedule(manifest);
  Windows windows;
  std::int64_t now = 1;
  std::uint64_t bytes = 0;
  for (std::int64_t step = job.first_step; step < job.first_step + job.steps; ++step) {
    const Verdict verdict = schedule.step_begins(step, now, bytes);
    if (verdict != Verdict::summary) extend(windows.all, step);
    if (verdict == Verdict::wanted_detail) extend(windows.wanted, step);
    bytes += verdict != Verdict::summary ? job.bytes_a_step : 0;
    now += job.time_of(step);
    if (job.saves_every == 0 || step % job.saves_every != 0) continue;
    schedule.pause_passes();
    now += 30'000 * kMs;
  }
  return windows;
}

TEST(DetailSchedule, TheFirstStepsHaveDetailAndThenAtMostOneInAHundred) {
  EXPECT_THAT(windows_of({2000}).all, ElementsAre(Pair(0, 200), Pair(445, 455), Pair(1445, 1455)));
  EXPECT_THAT(windows_of({.steps = 300, .first_step = 7000}).all, ElementsAre(Pair(7000, 7200)));
  std::int64_t periodic = 0;
  for (std::int64_t step = 200; step < 600'000; ++step) {
    periodic += DetailSchedule::is_periodic(step) ? 1 : 0;
    if (step % 1000 == 199) {
      ASSERT_LE(100 * periodic, step - 199) << step;
    }
  }
}

TEST(DetailSchedule, TheFirstWindowEndsWithin64MiB) {
  const auto [first, end] = windows_of({.steps = 300, .bytes_a_step = 1 << 20}).all.at(0);
  EXPECT_THAT(end - first, ::testing::AllOf(::testing::Ge(60), ::testing::Le(64)));
}

TEST(DetailSchedule, RanksOfUnequalSizeEndTheFirstWindowTogether) {
  spool::Manifest shared;
  DetailSchedule large(shared);
  DetailSchedule small(shared);
  for (std::int64_t step = 0; step < 200; ++step) {
    const auto bytes = static_cast<std::uint64_t>(step) << 20;
    ASSERT_EQ(small.step_begins(step, 1 + step, bytes / 2), large.step_begins(step, 1 + step, bytes)) << step;
  }
}

TEST(DetailSchedule, ALastingChangeOpensOneWindowSoonAfterAndSoDoesItsEnd) {
  std::mt19937 random(5);  // NOLINT(bugprone-random-generator-seed)
  for (const double factor : {1.15, 2.0, 0.8}) {
    const Windows windows = windows_of({20'000, [&](std::int64_t step) {
                                          return std::llround(std::normal_distribution(200e6, 4e6)(random) *
                                                              (step >= 17'003 && step < 19'000 ? factor : 1));
                                        }});
    ASSERT_EQ(windows.wanted.size(), 2U) << factor;
    EXPECT_NEAR(windows.wanted[0].first, 17'043, 40);
    EXPECT_NEAR(windows.wanted[1].first, 19'040, 40);
  }
}

TEST(DetailSchedule, RepeatedStallsOpenAWindowAndOneDoesNot) {
  const auto with_stalls_every = [](std::int64_t period) {
    return windows_of(
               {6000,
                [=](std::int64_t step) { return (step > 5000 && step % period == 3 ? 900 : 200) * kMs; }})
        .wanted;
  };
  EXPECT_THAT(with_stalls_every(5500), IsEmpty());
  EXPECT_NEAR(with_stalls_every(70).at(0).first, 5230, 40);
}

TEST(DetailSchedule, NeitherCheckpointsNorAHostThatRunsAheadOpenOne) {
  EXPECT_THAT(windows_of({.steps = 5000, .saves_every = 50}).wanted, IsEmpty());
  EXPECT_THAT(windows_of({5000, [](std::int64_t step) { return (step % 10 == 9 ? 362 : 2) * kMs; }}).wanted,
              IsEmpty());
}

TEST(DetailSchedule, APaceThatNeverSettlesGetsFewWindowsAndAWorseOneStillGetsItsOwn) {
  const Windows windows =
      windows_of({600'000, [](std::int64_t step) {
                    return (step >= 540'000 ? 900 : step / 150 % 2 == 0 ? 200 : 300) * kMs;
                  }});
  EXPECT_LT(windows.steps_from(200), 1200);
  EXPECT_THAT(windows.wanted,
              ::testing::Contains(
                  Pair(::testing::AllOf(::testing::Ge(540'000), ::testing::Lt(540'100)), ::testing::_)));
}

TEST(DetailSchedule, TheDevicesTimesDecideWhereThereAreAny) {
  spool::Manifest shared;
  DetailSchedule schedule(shared);
  Spans wanted;
  std::int64_t now = 1;
  for (std::int64_t step = 0; step < 1100; ++step) {
    if (schedule.step_begins(step, now, 0) == Verdict::wanted_detail) extend(wanted, step);
    now += kMs;
    // The host waits for the device only in every 50th step, and learns its times then.
    for (std::int64_t done = step - 49; step % 50 == 49 && done <= step; ++done) {
      const std::int64_t time = (done >= 900 ? 14 : 8) * kMs;
      schedule.device_took(done, time);
      now += time - kMs;
    }
  }
  EXPECT_THAT(wanted, ElementsAre(Pair(980, 1000)));
}

TEST(DetailSchedule, AskedStepsHaveDetailBesideTheChosenOnes) {
  const spool::Manifest manifest{.window = spool::Window::steps,
                                 .first_step = 3,
                                 .end_step = 5,
                                 .asked_first_step = 40,
                                 .asked_end_step = 47};
  EXPECT_THAT(windows_of({1000}, manifest).all, ElementsAre(Pair(3, 5), Pair(40, 47)));
}

}  // namespace
}  // namespace ampscope::capture
