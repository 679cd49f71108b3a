// Runs that are too long for one batch, windows of steps, and the limits on a run's size.
#include <gmock/gmock.h>

#include "analyzers/model/merged_rows.hpp"
#include "analyzers/process/step_window.hpp"
#include "support/scripted_run.hpp"

namespace ampscope::testing {
namespace {

constexpr Nanoseconds kUs = 1000;

/// Each step launches its kernels at once, and the GPU runs them 300 us behind. Rank 1 reaches every
/// allreduce 20 us after rank 0, and the transfer takes 30 us.
struct GpuJob {
  int steps = 12;
  int buckets = 3;
  const char* step_range =
      nullptr;  ///< Another tool's range that ends each step, in place of our annotation.

  Nanoseconds step_time() const { return buckets * 100 * kUs; }

  void write(ScriptedRank& own, int rank) const {
    for (int step = 0; step < steps; ++step) {
      const Nanoseconds at = step * step_time();
      for (int bucket = 0; bucket < buckets; ++bucket) {
        const Nanoseconds launch = at + (1 + 10 * bucket) * kUs;
        const Nanoseconds start = at + (300 + 100 * bucket) * kUs;
        const Nanoseconds arrival = start + (40 + 20 * rank + step % 3) * kUs;
        own.kernel("gemm", launch, start, arrival);
        own.allreduce(step * buckets + bucket, 1 << 20, launch + 2, launch + 8,
                      "timing=kernel bucket=" + std::to_string(bucket));
        own.kernel("ncclDevKernel_AllReduce", launch + 4, arrival, start + (90 + step % 3) * kUs, 8);
      }
      const Interval range{at + kUs / 2, at + step_time() - kUs};
      if (step_range == nullptr) {
        own.step(step, range.start, range.end);
      } else {
        own.add(Range{own.origin + range.end - kUs, own.origin + range.end, 1, own.intern(step_range)});
      }
    }
  }

  std::vector<Source> sources() const {
    std::vector<Source> all;
    for (const int rank : {0, 1}) {
      all.push_back({"script", 0, [*this, rank](const ReadContext& context) {
                       ScriptedRank own(context.sink, scripted_process(rank, 2));
                       write(own, rank);
                       own.finish();
                     }});
    }
    return all;
  }
};

void read(const std::vector<Source>& sources, Sink& sink) {
  for (const Source& source : sources) source.read({sink});
}

Report report_on(const std::vector<Source>& sources, const CollectOptions& options = {}) {
  Collector collector(options);
  read(sources, collector);
  return analyze(collector.take_run());
}

std::vector<Source> cut(const GpuJob& job, StepWindow window) {
  return cut_to_window(job.sources(), window, {}, read);
}

TEST(LongRuns, LoseNoCollectiveBetweenBatches) {
  const GpuJob job{.steps = 700, .buckets = 50};
  const Report report = report_on(job.sources());
  for (const Rank& rank : report.run.ranks) {
    ASSERT_EQ(rank.collectives.size(), 35'000U);
    std::int64_t sequence = 0;
    for (const Collective& each : rank.collectives) {
      ASSERT_EQ(each.step, StepIndex(sequence / 50));
      ASSERT_EQ(each.sequence, sequence++);
      ASSERT_EQ(report.run.wait_in(each), rank.number.value == 0 ? 20 * kUs : 0);
    }
  }
  const BandwidthRow& row = report.bandwidth.at(0);
  EXPECT_EQ(row.count, 35'000);
  EXPECT_NEAR(row.transfer.value(), 30 * kUs, 15);
  EXPECT_EQ(count_of(report, "medians_approximate"), 1);
}

TEST(StepWindow, GivesEachStepTheFiguresThatItHasInTheWholeRun) {
  const auto figures = [](const Rank& rank, std::int64_t number) {
    const MergedStep step = merged_step(rank, StepIndex(rank.find_step(number) - rank.steps.data()));
    return std::tuple(step.start, step.end, step.host_start, step.compute, step.exposed_comm, step.idle,
                      step.outcome);
  };
  for (const char* range : {static_cast<const char*>(nullptr), "Optimizer.step#SGD.step"}) {
    const GpuJob job{.step_range = range};
    const Report whole = report_on(job.sources());
    for (const auto& [window, first, count] : {std::tuple(StepWindow{.from = 4, .until = 9}, 4, 5),
                                               {StepWindow{.until = 3}, 0, 3},
                                               {StepWindow{.from = 10, .until = 50}, 10, 2},
                                               {StepWindow{.last = 3}, 9, 3},
                                               {StepWindow{.last = 99}, 0, 12}}) {
      const Report part = report_on(cut(job, window));
      EXPECT_EQ(part.bandwidth.at(0).count, count * job.buckets);
      EXPECT_EQ(count_of(part, "steps_left_out"), 2 * (job.steps - count));
      EXPECT_EQ(count_of(part, "work_without_launch"), 0);
      for (const std::size_t rank : {0U, 1U}) {
        ASSERT_EQ(std::ssize(part.run.ranks[rank].steps), count);
        for (int number = first; number < first + count; ++number)
          EXPECT_EQ(figures(part.run.ranks[rank], number), figures(whole.run.ranks[rank], number)) << number;
      }
    }
  }
}

TEST(StepWindow, OutsideTheRunNamesTheStepsThatThereAre) {
  EXPECT_THAT([] { cut({}, {.from = 12}); },
              ::testing::ThrowsMessage<InputError>(::testing::HasSubstr("Choose from 0:12")));
}

TEST(SizeLimits, RefuseARunThatAWindowThenFits) {
  for (const SizeLimits limits :
       {SizeLimits{.sightings = 30}, {.ranges = 6}, {.steps = 10}, {.gpu_records = 30}}) {
    EXPECT_THAT([&] { report_on(GpuJob{}.sources(), {.limits = limits}); },
                ::testing::ThrowsMessage<InputError>(::testing::HasSubstr("--steps")));
    EXPECT_EQ(report_on(cut({}, {.last = 4}), {.limits = limits}).summary.steps, 4);
  }
}

TEST(Lanes, LeaveOutTheTimeWhoseKernelsWereDropped) {
  ScriptedRun run(1);
  run[0].mark("detail_dropped", 50 * kMs);
  for (int step = 0; step < 20; ++step) {
    const Nanoseconds at = step * 10 * kMs;
    run[0].step(step, at, at + 10 * kMs);
    if (step < 5) run[0].kernel("gemm", at, at, at + 8 * kMs);
    run[0].kernel("ncclDevKernel_AllReduce", at + 1, at + 6 * kMs, at + 10 * kMs, 8);
  }
  const Split total = run.report().lanes.at(0).lane->total;
  EXPECT_EQ(std::tuple(total.compute, total.overlapped, total.exposed_comm, total.idle),
            std::tuple(40 * kMs, 10 * kMs, 10 * kMs, 0));
}

}  // namespace
}  // namespace ampscope::testing
