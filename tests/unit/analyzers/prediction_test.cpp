// Predictions are held against a scripted GPU job that is then played in the changed configuration.
#include <fmt/format.h>
#include <gtest/gtest.h>

#include <random>

#include "reports/wording/predictions.hpp"
#include "support/scripted_run.hpp"

namespace ampscope::testing {
namespace {

constexpr std::int64_t kMiB = 1 << 20;

/// The host runs ahead of its GPU, as a real one does. Layers differ in size and in time.
struct Job {
  int ranks = 4;
  std::int64_t bucket_size = 8 * kMiB;
  int element_bytes = 4;
  double bytes_per_second = 2e9;
  Nanoseconds latency = 100'000;
  int accumulate = 1;
  bool no_sync = true;
  int evaluations = 1;  ///< Of a closure.
  const char* optimizer = "unknown";
  int second_model_from = 0;  ///< The bucket at which the numbers begin again.
  Nanoseconds lateness = 0;   ///< Of rank 1.
  int steps = 14;
  bool finds_unused = false;
  bool marks_gradients = true;
  bool waits_for_each_bucket = false;
  unsigned seed = 1;

  struct Layer {
    std::int64_t elements;
    Nanoseconds backward;
  };

  std::vector<Layer> layers() const {
    std::mt19937 random(seed);
    std::vector<Layer> all;
    for (int layer = 0; layer < 24; ++layer) {
      const auto elements = static_cast<std::int64_t>(1 + random() % 16) << 16;
      all.push_back({elements, static_cast<Nanoseconds>(1 + random() % 4) * kMs / 2});
    }
    return all;
  }

  Nanoseconds transfer(std::int64_t bytes) const {
    return latency +
           std::llround(2.0 * (ranks - 1) / ranks * static_cast<double>(bytes) * 1e9 / bytes_per_second);
  }

  /// Writes one rank's step, and gives its end. The late rank decides when a collective can begin.
  Nanoseconds play(ScriptedRank& rank, bool is_late, int step, Nanoseconds start, int& sequence) const {
    const Nanoseconds ahead = is_late ? 0 : lateness;
    Nanoseconds host = start;
    Nanoseconds gpu = start + kMs / 10 + lateness - ahead;
    Nanoseconds link_free = 0;
    const auto compute = [&](const std::string& name, Nanoseconds time) {
      rank.kernel(name, host += 10, gpu, gpu + time);
      gpu += time;
      host += 10;
    };
    const auto reduce = [&](int bucket, std::int64_t elements) {
      if (bucket >= second_model_from) bucket -= second_model_from;
      link_free = std::max(link_free, gpu + ahead) + transfer(elements * element_bytes);
      rank.annotate(fmt::format("collective op=allreduce dtype=fp{} group=world ranks={} seq={} bytes={} "
                                "bucket={} timing=kernel",
                                8 * element_bytes, ranks, sequence++, elements * element_bytes, bucket),
                    host + 1, host + 9);
      rank.kernel("ncclDevKernel_AllReduce", host + 5, std::max(gpu, std::exchange(busy_until, link_free)),
                  link_free, 8);
      host += 10;
      if (waits_for_each_bucket) gpu = link_free;
    };

    const std::vector<Layer> model = layers();
    for (int left = evaluations * accumulate - 1; left >= 0; --left) {
      const Nanoseconds forward = host;
      compute("forward", 15 * kMs);
      rank.annotate("forward", forward, host);
      const Nanoseconds backward = host;
      std::int64_t filled = 0;
      int bucket = 0;
      for (std::size_t index = model.size(); index-- > 0;) {
        compute(fmt::format("backward{}", index), model[index].backward);
        if (no_sync && left % accumulate > 0) continue;
        if (marks_gradients && step >= 3 && step < 8) {
          rank.mark(fmt::format("gradient step={} index={} bytes={} elements={} dtype=fp32", step, index,
                                model[index].elements * element_bytes, model[index].elements),
                    host);
        }
        filled += model[index].elements;
        if (4 * filled >= bucket_size || index == 0) reduce(bucket++, std::exchange(filled, 0));
      }
      rank.annotate("backward", backward, host);
      gpu = std::max(gpu, link_free);
    }
    if (finds_unused) {
      rank.annotate(
          fmt::format(
              "collective op=allreduce dtype=int32 group=world ranks={} seq={} bytes={} timing=kernel", ranks,
              sequence++, 4 * model.size()),
          host + 1, host + 9);
      rank.kernel("ncclDevKernel_AllReduce", host + 5, gpu, gpu + latency, 8);
      host += 10;
      gpu += latency;
    }
    const Nanoseconds update = host;
    compute("update", 2 * kMs);
    rank.annotate("optimizer", update, host);
    rank.step(step, start, host);
    return gpu;
  }

  Report run() const {
    ScriptedRun script(ranks);
    for (int rank = 0; rank < ranks; ++rank) {
      script[rank].mark(fmt::format("config allreduce=ddp bucket_size={} accumulate={} optimizer={}",
                                    bucket_size, accumulate, optimizer));
      int sequence = 0;
      Nanoseconds now = busy_until = 0;
      for (int step = 0; step < steps; ++step) now = play(script[rank], rank == 1, step, now, sequence);
    }
    return script.report();
  }

  double step() const { return static_cast<double>(run().summary.step_time().value()); }

  mutable Nanoseconds busy_until = 0;
};

void expect_predicted(const Job& recorded, const Change& change, const Job& changed,
                      double tolerance = 0.005) {
  SCOPED_TRACE(reports::change_text(change));
  const Report report = recorded.run();
  const Predictor& predictor = report.forecast.value().predictor;
  EXPECT_NEAR(predictor.replay_error(), 0, 0.002);
  ASSERT_FALSE(predictor.gap_for(change));
  const Prediction prediction = predictor.predict(change);
  const double real = changed.step();
  EXPECT_NEAR(static_cast<double>(prediction.step), real, tolerance * real);
  EXPECT_LT(prediction.range.start, real);
  EXPECT_GT(prediction.range.end, real);
}

TEST(Prediction, MatchesTheJobPlayedAnew) {
  for (unsigned seed = 1; seed <= 6; ++seed) {
    SCOPED_TRACE(seed);
    const Job job{.bucket_size = 2 * kMiB, .bytes_per_second = seed % 2 == 0 ? 2e9 : 8e9, .seed = seed};
    const auto with = [&job](auto Job::* member, auto value) {
      Job changed = job;
      changed.*member = value;
      return changed;
    };
    for (const std::int64_t size : {kMiB / 4, 6 * kMiB, 100 * kMiB})
      expect_predicted(job, {.bucket_size = size}, with(&Job::bucket_size, size), 0.03);
    expect_predicted(job, {.comm_dtype = "fp16"}, with(&Job::element_bytes, 2), 0.02);
    expect_predicted(job, {.link_rate = 2e9, .link_efficiency = 0.5}, with(&Job::bytes_per_second, 1e9),
                     0.02);
    expect_predicted(job, {.accumulate = 3}, with(&Job::accumulate, 3));
    expect_predicted(with(&Job::accumulate, 4), {.accumulate = 1}, job);
    expect_predicted(with(&Job::lateness, 20 * kMs), {.without_straggler = true}, job);
  }
}

TEST(Prediction, OnlyMicroBatchesCanLeaveOutTheirReductions) {
  const auto blames_micro_batches = [](const Job& job) {
    return finding(job.run(), "reduction_every_micro_batch") != nullptr;
  };
  const Job wasteful{.accumulate = 3, .no_sync = false};
  EXPECT_TRUE(blames_micro_batches(wasteful));
  expect_predicted(wasteful, {.accumulate = 3}, {.accumulate = 3});

  const Job hooked{.evaluations = 3};
  const Job trainer{.accumulate = 2, .evaluations = 3, .optimizer = "lbfgs"};
  EXPECT_FALSE(blames_micro_batches(hooked));
  EXPECT_FALSE(blames_micro_batches(trainer));
  expect_predicted(hooked, {.accumulate = 1}, hooked);
  expect_predicted(hooked, {.accumulate = 2}, trainer);
  expect_predicted(trainer, {.accumulate = 1}, hooked);
  EXPECT_NE(finding(Job{.bucket_size = 100 * kMiB, .evaluations = 3}.run(), "single_bucket"), nullptr);

  const Job two_models{.accumulate = 2, .second_model_from = 2};
  EXPECT_FALSE(blames_micro_batches(two_models));
  expect_predicted(two_models, {.comm_dtype = "fp16"}, {.element_bytes = 2, .accumulate = 2}, 0.02);
}

TEST(Prediction, TheErrorOfTheReplayDoesNotScaleAnotherLink) {
  const Report report = Job{}.run();
  const Predictor& exact = report.forecast.value().predictor;
  const Predictor off(exact.workload(), exact.measured() * 109 / 100);
  const double real = Job{.bytes_per_second = 1e7}.step();
  EXPECT_NEAR(static_cast<double>(off.predict({.link_rate = 1e7, .link_efficiency = 1}).step), real,
              0.02 * real);
  EXPECT_EQ(off.predict({}).step, off.measured());
}

TEST(Prediction, FitsTheLinkFromMessagesOfSeveralSizes) {
  const Report report = Job{.bucket_size = 1, .bytes_per_second = 20e9, .latency = 50'000}.run();
  const LinkFit& fit = report.forecast.value().predictor.workload().fit.value();
  EXPECT_TRUE(fit.latency_measured);
  EXPECT_NEAR(fit.link.latency(), 50'000, 50);
  EXPECT_NEAR(fit.link.rate(), 20e9, 20e6);
}

TEST(Prediction, MoreRanksAreAnExtrapolation) {
  const Job two{.ranks = 2, .latency = 20'000};
  expect_predicted(two, {.ranks = 8}, {.ranks = 8, .latency = 60'000});
  const Report report = two.run();
  const Predictor& predictor = report.forecast.value().predictor;
  const Prediction near = predictor.predict({.ranks = 4});
  const Prediction far = predictor.predict({.ranks = 1024});
  EXPECT_EQ(reports::extrapolation_text(far.extrapolation), "1024 ranks from a recording of 2");
  EXPECT_GT(far.range.length(), 3 * near.range.length());
  EXPECT_EQ(predictor.predict({.ranks = 1}).exposed_comm, 0);
  EXPECT_FALSE(predictor.predict({.bucket_size = kMiB}).extrapolation.any());
}

TEST(Prediction, AdviceQuotesAGainThatIsThenHad) {
  const Job job{.bucket_size = 100 * kMiB};
  const Report report = job.run();
  const Recommendation& advice = report.forecast.value().best_bucket_size.value();
  const double followed = Job{.bucket_size = advice.prediction.change.bucket_size.value()}.step();
  for (std::int64_t size = kMiB / 4; size < 100 * kMiB; size *= 2)
    EXPECT_LT(followed, 1.02 * Job{.bucket_size = size}.step());

  const Finding* single = finding(report, "single_bucket");
  ASSERT_NE(single, nullptr);
  EXPECT_NEAR(static_cast<double>(single->gain.value().time), job.step() - followed, 0.03 * followed);
  EXPECT_NE(worded(*single).advice.find("bucket_cap_mb="), std::string::npos);
}

TEST(Prediction, AdviceKeepsFindUnusedParametersThoughOneBucketHidesIt) {
  const Report report = Job{.bucket_size = 100 * kMiB, .finds_unused = true}.run();
  EXPECT_TRUE(worded(*finding(report, "single_bucket")).advice.find("find_unused_parameters=True)`") !=
              std::string::npos);
}

TEST(Prediction, TwoStepsGiveNoAdvice) {
  EXPECT_TRUE(Job{.steps = 4}.run().forecast.value().best);
  EXPECT_FALSE(Job{.steps = 3}.run().forecast.value().best);
}

TEST(Prediction, AGoodConfigurationIsLeftAlone) {
  EXPECT_FALSE((Job{.bucket_size = 2 * kMiB, .bytes_per_second = 100e9}.run().forecast.value().best));
}

TEST(Prediction, APoorReplayGivesNoAdvice) {
  const Report report = Job{.bucket_size = 100 * kMiB}.run();
  const Predictor& exact = report.forecast.value().predictor;
  const Forecast forecast = make_forecast(Predictor(exact.workload(), exact.measured() * 5 / 4));
  EXPECT_FALSE(forecast.predictor.replays_well());
  EXPECT_FALSE(forecast.best);
  EXPECT_FALSE(forecast.gain_of({.comm_dtype = "bf16"}));
}

TEST(Prediction, AJobThatWaitsForEachBucketGoesOnDoingSo) {
  const Job job{.waits_for_each_bucket = true};
  expect_predicted(job, {.bucket_size = 2 * kMiB}, {.bucket_size = 2 * kMiB, .waits_for_each_bucket = true},
                   0.03);
  expect_predicted(job, {.comm_dtype = "fp16"}, {.element_bytes = 2, .waits_for_each_bucket = true});
  EXPECT_FALSE(job.run().forecast.value().best_bucket_size);
}

TEST(Prediction, WithoutGradientsOnlyBucketSizeIsUnanswered) {
  const Job job{.marks_gradients = false};
  EXPECT_TRUE(job.run().forecast.value().predictor.gap_for({.bucket_size = kMiB}));
  expect_predicted(job, {.comm_dtype = "fp16"}, {.element_bytes = 2}, 0.02);
}

}  // namespace
}  // namespace ampscope::testing
