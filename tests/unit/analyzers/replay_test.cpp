// The replay of sharded, tensor-parallel and pipeline jobs is held against scripted GPU jobs, which are then
// played in the changed configuration.
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <gtest/gtest.h>

#include <random>

#include "analyzers/replay/edits.hpp"
#include "reports/wording/gains.hpp"
#include "reports/wording/predictions.hpp"
#include "support/scripted_run.hpp"

namespace ampscope::testing {
namespace {

constexpr std::int64_t kMiB = 1 << 20;

/// Ranks with a stream for compute and one for collectives, whose hosts run far ahead.
class Gpus {
 public:
  explicit Gpus(int ranks) : script_(ranks), now_(static_cast<std::size_t>(ranks), 100 * kMs) {}

  int ranks() const { return static_cast<int>(now_.size()); }
  ScriptedRank& operator[](int rank) { return script_[rank]; }
  Nanoseconds& now(int rank) { return now_[static_cast<std::size_t>(rank)]; }
  Report report() { return script_.report(); }

  void compute(int rank, const std::string& name, Nanoseconds time, int stream = 7) {
    if (time > 0) script_[rank].kernel(name, host_ += 10, now(rank), now(rank) + time, stream);
    if (stream == 7) now(rank) += time;
    host_ += 10;
  }
  void compute(const std::string& name, Nanoseconds time) {
    for (int rank = 0; rank < ranks(); ++rank) compute(rank, name, time);
  }

  /// Gives its end.
  Nanoseconds launch(const std::string& fields, Nanoseconds transfer) {
    const Nanoseconds end = std::max(std::ranges::max(now_), link_free_) + transfer;
    for (int rank = 0; rank < ranks(); ++rank) {
      script_[rank].annotate(
          fmt::format("collective {} group=world ranks={} seq={} timing=kernel", fields, ranks(), sequence_),
          host_ + 1, host_ + 9);
      script_[rank].kernel("ncclDevKernel_Generic", host_ + 5, std::max(now(rank), link_free_), end, 8);
    }
    ++sequence_;
    host_ += 10;
    return link_free_ = end;
  }
  void wait_for(Nanoseconds end) {
    for (Nanoseconds& each : now_) each = std::max(each, end);
  }

  void within(const std::string& range, auto body) {
    const Nanoseconds start = host_;
    body();
    for (int rank = 0; rank < ranks(); ++rank) script_[rank].annotate(range, start, host_);
  }

 private:
  ScriptedRun script_;
  std::vector<Nanoseconds> now_;
  Nanoseconds host_ = 0;
  Nanoseconds link_free_ = 0;
  int sequence_ = 0;
};

Nanoseconds on_link(double bus_bytes, double bytes_per_second) {
  return 20'000 + std::llround(bus_bytes * 1e9 / bytes_per_second);
}

/// FSDP, which gathers each unit while the one before computes.
struct Sharded {
  int ranks = 4;
  double bytes_per_second = 10e9;
  bool reshards = true;
  int gradient_bytes = 4;
  Nanoseconds lateness = 0;  ///< Of rank 1, in its third unit.
  double attention_speed = 1;

  static constexpr int kUnits = 6;
  static constexpr std::int64_t kElements = 32 * kMiB;

  Report run() const {
    Gpus gpus(ranks);
    const auto send = [&](const char* op, const char* purpose, int bytes) {
      return gpus.launch(
          fmt::format("op={} purpose={} dtype={} bytes={}", op, purpose, bytes == 4 ? "fp32" : "bf16",
                      kElements * bytes),
          on_link(static_cast<double>(kElements * bytes) * (ranks - 1) / ranks, bytes_per_second));
    };
    const auto pass = [&](bool backward) {
      const bool gathers = !backward || reshards;
      Nanoseconds gathered = gathers ? send("allgather", "parameters", 2) : 0;
      Nanoseconds reduced = 0;
      for (int unit = 0; unit < kUnits; ++unit) {
        gpus.wait_for(gathered);
        gpus.compute("copy_out", kMs / 100);
        if (gathers && unit + 1 < kUnits) gathered = send("allgather", "parameters", 2);
        gpus.compute(backward ? "attention_backward" : "attention",
                     std::llround((backward ? 8 : 4) * kMs / attention_speed));
        gpus.compute(backward ? "mlp_backward" : "mlp", (backward ? 4 : 2) * kMs);
        if (unit == 2 && !backward) gpus.compute(1, "late", lateness);
        if (backward) reduced = send("reducescatter", "gradients", gradient_bytes);
      }
      gpus.wait_for(reduced);
    };
    for (int step = 0; step < 8; ++step) {
      gpus.within(fmt::format("step n={}", step), [&] {
        gpus.within("forward", [&] { pass(false); });
        gpus.within("backward", [&] { pass(true); });
        gpus.within("optimizer", [&] { gpus.compute("update", 16 * kMs / ranks); });
      });
    }
    return gpus.report();
  }
};

/// Each layer ends in an allreduce that all wait for.
struct Tensor {
  double bytes_per_second = 10e9;
  Nanoseconds late_kernel = 0;    ///< On rank 1, in the first layer.
  Nanoseconds hidden_kernel = 0;  ///< On rank 0, in the same layer.
  Nanoseconds side_kernel = 0;    ///< On a stream of its own, beside the second layer.
  Nanoseconds late_update = 0;    ///< On rank 2.

  Report run() const {
    Gpus gpus(4);
    const auto pass = [&](bool backward) {
      for (int layer = 0; layer < 5; ++layer) {
        if (!backward && layer == 0) gpus.compute(1, "late", late_kernel);
        if (!backward && layer == 0) gpus.compute(0, "hidden", hidden_kernel);
        for (int rank = 0; rank < 4 && !backward && layer == 1; ++rank)
          gpus.compute(rank, "side", side_kernel, 9);
        gpus.compute("gemm", (backward ? 10 : 5) * kMs);
        gpus.wait_for(gpus.launch("op=allreduce purpose=activations dtype=bf16 bytes=16777216",
                                  on_link(1.5 * 16 * kMiB, bytes_per_second)));
      }
    };
    for (int step = 0; step < 10; ++step) {
      gpus.within(fmt::format("step n={}", step), [&] {
        gpus.within("forward", [&] { pass(false); });
        gpus.within("backward", [&] { pass(true); });
        gpus.within("optimizer", [&] {
          gpus.compute("update", 2 * kMs);
          gpus.compute(2, "late_update", late_update);
        });
      });
    }
    return gpus.report();
  }
};

/// On CPUs. A message needs both of its ends to have come, and only its receiver waits for it.
struct Stages {
  std::vector<int> forward_ms{48, 48, 48};  ///< Of the whole batch. Backward takes twice as long.
  int chunks = 4;
  bool alternates = false;
  double bytes_per_second = 4e6;

  struct Action {
    bool backward = false;
    int chunk = 0;
  };

  std::vector<Action> actions_of(int stage) const {
    const int warm_up =
        alternates ? std::min(chunks, static_cast<int>(forward_ms.size()) - stage - 1) : chunks;
    std::vector<Action> actions;
    for (int turn = 0; turn < chunks + warm_up; ++turn) {
      if (turn < chunks) actions.push_back({false, turn});
      if (turn >= warm_up) actions.push_back({true, turn - warm_up});
    }
    return actions;
  }

  Report run() const {
    const int stages = static_cast<int>(forward_ms.size());
    ScriptedRun script(stages);
    script[0].mark(fmt::format("config stages={} chunks={}", stages, chunks));
    std::vector<Nanoseconds> now(forward_ms.size());
    for (int step = 0; step < 8; ++step) {
      const std::vector<Nanoseconds> starts = now;
      std::map<std::tuple<int, bool, int>, Nanoseconds> passed;
      std::vector<std::size_t> next(forward_ms.size());
      for (int turn = 0; turn < 2 * chunks * stages * stages; ++turn) {
        const int stage = turn % stages;
        if (std::ssize(passed) == 2 * chunks * stages || next[stage] == actions_of(stage).size()) continue;
        const auto [backward, chunk] = actions_of(stage)[next[stage]];
        if (const int from = stage + (backward ? 1 : -1); from >= 0 && from < stages) {
          if (!passed.contains({from, backward, chunk})) continue;
          const Nanoseconds sent = passed.at({from, backward, chunk});
          const Nanoseconds arrival =
              std::max(sent, now[stage]) + 200'000 + std::llround(48'000.0 / chunks * 1e9 / bytes_per_second);
          const std::string fields = fmt::format(" bytes={} ranks=2 group={}:{} seq={}", 48'000 / chunks,
                                                 from, stage, step * chunks + chunk);
          script[from].annotate("collective op=send" + fields, sent, sent + 1);
          script[stage].annotate("collective op=recv" + fields, now[stage], arrival);
          now[stage] = arrival;
        }
        const Nanoseconds end = now[stage] + forward_ms[stage] * kMs * (backward ? 2 : 1) / chunks;
        script[stage].annotate(backward ? "backward" : "forward", now[stage], end);
        passed[{stage, backward, chunk}] = now[stage] = end;
        ++next[stage];
      }
      for (int stage = 0; stage < stages; ++stage) {
        script[stage].annotate("optimizer", now[stage], now[stage] + 2 * kMs);
        script[stage].step(step, starts[stage], now[stage] += 2 * kMs);
      }
    }
    return script.report();
  }
};

double step_of(const Report& report) { return static_cast<double>(report.summary.step_time().value()); }

Prediction expect_predicted(const Report& recorded, const Change& change, const Report& changed,
                            double tolerance = 0.005) {
  SCOPED_TRACE(reports::change_text(change));
  const Predictor& predictor = recorded.forecast.value().predictor;
  EXPECT_NEAR(predictor.replay_error(), 0, 0.001);
  if (predictor.gap_for(change))
    throw std::runtime_error(std::string(reports::reason_text(predictor.gap_for(change)->reason)));
  Prediction prediction = predictor.predict(change);
  EXPECT_NEAR(static_cast<double>(prediction.step), step_of(changed), tolerance * step_of(changed));
  return prediction;
}

Change faster(const Report& report, const std::string& pattern, double factor) {
  return {.speed_ups = {speed_up_matching(report.run, pattern, factor).value()}};
}

TEST(Replay, OfAShardedJobMatchesItPlayedAnew) {
  // The first link hides every gather but the first of each pass, and the last hides none.
  for (const double rate : {100e9, 10e9, 4e9}) {
    SCOPED_TRACE(rate);
    const Report report = Sharded{.bytes_per_second = rate}.run();
    const Prediction kept = expect_predicted(report, {.without_resharding = true},
                                             Sharded{.bytes_per_second = rate, .reshards = false}.run());
    EXPECT_EQ(kept.memory.bytes(), (Sharded::kUnits - 1) * 2 * Sharded::kElements);
    expect_predicted(report, {.link_rate = 3e9, .link_efficiency = 1},
                     Sharded{.bytes_per_second = 3e9}.run());
    expect_predicted(report, {.link_rate = 50e9, .link_efficiency = 1},
                     Sharded{.bytes_per_second = 50e9}.run());
    expect_predicted(report, {.comm_dtype = "bf16"},
                     Sharded{.bytes_per_second = rate, .gradient_bytes = 2}.run());
    const Prediction wider =
        expect_predicted(report, {.ranks = 8}, Sharded{.ranks = 8, .bytes_per_second = rate}.run());
    EXPECT_EQ(wider.memory.bytes(), -2 * Sharded::kUnits * 4 * Sharded::kElements / 8);
    expect_predicted(report, faster(report, "^att", 2),
                     Sharded{.bytes_per_second = rate, .attention_speed = 2}.run());
    expect_predicted(Sharded{.bytes_per_second = rate, .lateness = 30 * kMs}.run(),
                     {.without_straggler = true}, report);
  }
  EXPECT_EQ(Sharded{.reshards = false}
                .run()
                .forecast->predictor.gap_for({.without_resharding = true})
                .value()
                .reason,
            Gap::Reason::no_second_gathers);
}

TEST(Replay, OfATensorParallelJobMatchesItPlayedAnew) {
  const Report report = Tensor{}.run();
  expect_predicted(report, {.link_rate = 1e9, .link_efficiency = 1}, Tensor{.bytes_per_second = 1e9}.run());
  expect_predicted(Tensor{.late_kernel = 20 * kMs}.run(), {.without_straggler = true}, report);
  expect_predicted(Tensor{.late_update = 20 * kMs}.run(), {.without_straggler = true}, report);
  EXPECT_EQ(report.forecast->predictor.gap_for({.ranks = 8}).value().reason, Gap::Reason::no_gradients);
}

TEST(Replay, OfAPipelineMatchesItPlayedAnew) {
  for (const bool alternates : {false, true}) {
    for (const std::vector<int>& forward_ms : {std::vector{48, 48}, {48, 48, 48, 48}, {48, 96, 24}}) {
      SCOPED_TRACE(fmt::format("{} {}", alternates, fmt::join(forward_ms, " ")));
      const Report report = Stages{forward_ms, 4, alternates}.run();
      for (const int chunks : {1, 2, 4, 12})
        expect_predicted(report, {.chunks = chunks}, Stages{forward_ms, chunks, alternates}.run(), 0.01);
      expect_predicted(report, {.link_rate = 1e6, .link_efficiency = 1},
                       Stages{forward_ms, 4, alternates, 1e6}.run(), 0.01);
    }
  }
}

TEST(SpeedUp, GainsWhatLiesOnTheCriticalPathAndNothingElse) {
  const Report both =
      Tensor{.late_kernel = 20 * kMs, .hidden_kernel = 12 * kMs, .side_kernel = 4 * kMs}.run();
  const Predictor& predictor = both.forecast.value().predictor;
  EXPECT_NEAR(predictor.gain_of(faster(both, "^late$", 1.25)), 4 * kMs, 1000);
  // Past 12 ms, the other rank's delay is the longer.
  EXPECT_NEAR(predictor.gain_of(faster(both, "^late$", 100)), 8 * kMs, 1000);
  EXPECT_NEAR(predictor.gain_of(faster(both, "hidden", 100)), 0, 1000);
  EXPECT_NEAR(predictor.gain_of(faster(both, "hidden", 0.5)), -4 * kMs, 1000);
  EXPECT_NEAR(predictor.gain_of(faster(both, "side", 100)), 0, 1000);
  EXPECT_FALSE(speed_up_matching(both.run, "nccl", 2));

  // A late update holds up the next step.
  const Report late = Tensor{.late_update = 20 * kMs}.run();
  expect_predicted(late, faster(late, "late_update", 4), Tensor{.late_update = 5 * kMs}.run());
}

TEST(SpeedUp, GainsNothingWhileTheGpuWaitsForItsHost) {
  ScriptedRun script(1);
  for (int step = 0; step < 6; ++step) {
    for (int kernel = 0; kernel < 20; ++kernel) {
      const Nanoseconds launch = (20 * step + kernel) * kMs;
      script[0].kernel("small", launch + 1, launch + 5000, launch + kMs / 2);
    }
    script[0].step(step, 20 * step * kMs, 20 * (step + 1) * kMs);
  }
  const Report report = script.report();
  EXPECT_NEAR(report.forecast.value().predictor.gain_of(faster(report, "small", 2)), 0, 0.1 * kMs);
  EXPECT_NEAR(finding(report, "launch_bound")->gain.value().time, 10 * kMs, 0.2 * kMs);
}

Nanoseconds on_path(const Report& report, auto holds) {
  Nanoseconds time = 0;
  for (const PathEntry& each : report.critical_path.entries) time += holds(each) ? each.time : 0;
  return time;
}

TEST(CriticalPath, AddsUpToTheStepAndRunsThroughWhatHoldsItUp) {
  const auto named = [](const Report& report, std::string_view name, int rank) {
    return on_path(report,
                   [=](const PathEntry& each) { return each.name == name && each.rank.value == rank; });
  };
  const Report both = Tensor{.late_kernel = 20 * kMs, .hidden_kernel = 12 * kMs}.run();
  EXPECT_NEAR(named(both, "late", 1), 20 * kMs, 1000);
  EXPECT_EQ(named(both, "hidden", 0), 0);
  EXPECT_NEAR(on_path(both, [](const PathEntry& each) { return each.purpose == Purpose::activations; }),
              10 * on_link(1.5 * 16 * kMiB, 10e9), 1000);
  const Report late = Tensor{.late_update = 20 * kMs}.run();
  EXPECT_NEAR(named(late, "late_update", 2), 20 * kMs, 1000);

  // All of the heavy stage's passes are on it, and one chunk's of each other stage.
  const Report stages = Stages{{48, 96, 24}}.run();
  EXPECT_NEAR(named(stages, "backward", 1), 192 * kMs, 100'000);
  EXPECT_NEAR(named(stages, "backward", 0), 24 * kMs, 100'000);
  const Report sharded = Sharded{}.run();
  for (const Report* report : {&both, &late, &stages, &sharded})
    EXPECT_EQ(on_path(*report, [](const PathEntry&) { return true; }), report->summary.step_time());
}

TEST(Gains, AgreeWithTheirFindingsCostOrSayWhyNot) {
  const Report late = Tensor{.late_kernel = 30 * kMs}.run();
  const Finding& straggler = *finding(late, "straggler");
  EXPECT_NEAR(straggler.gain.value().time, straggler.cost.value(), 1000);
  EXPECT_EQ(reports::gain_note(straggler), "");

  const Report two = Tensor{.late_kernel = 30 * kMs, .hidden_kernel = 28 * kMs}.run();
  EXPECT_NEAR(two.findings.at(0).gain.value().time, 2 * kMs, 1000);
  EXPECT_EQ(reports::gain_note(two.findings.at(0)),
            "Other ranks are late too. Fixing all of them would save 30.0 ms per step.");

  const Report stages = Stages{}.run();
  const Finding& bubble = *finding(stages, "pipeline_bubble");
  EXPECT_NEAR(bubble.gain.value().time, step_of(stages) - step_of(Stages{.chunks = 8}.run()), kMs);
  EXPECT_TRUE(worded(bubble).advice.find("half of the bubble remains") != std::string::npos);
}

StepGraph graph_of(std::vector<double> works) {
  StepGraph graph;
  Operation& allreduce =
      graph.operations.emplace_back(Operation{.op = CollectiveOp::allreduce, .purpose = Purpose::gradients});
  for (std::uint32_t rank = 0; rank < works.size(); ++rank) {
    graph.ranks.push_back({.number = RankNumber{static_cast<int>(rank)}, .work = works[rank]});
    allreduce.members.push_back({.rank = rank, .launch = works[rank], .needed = works[rank]});
  }
  return graph;
}

TEST(Replay, EveryRoundPaysForMoreBuckets) {
  StepGraph graph = graph_of({100});
  graph.operations.resize(3, graph.operations.front());
  for (std::size_t round = 0; round < 3; ++round)
    graph.operations[round].members[0] = {.launch = 30.0 * static_cast<double>(round + 1), .needed = 100};
  add_work_to_rounds(graph, 3, 5);
  EXPECT_EQ(simulate(graph, 1).time, 115);
}

TEST(Replay, AStragglerIsRemovedEvenWhenNoiseIsAsLargeAsItsDelay) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  std::uniform_real_distribution<double> work(100, 160);
  std::vector<double> healthy;
  std::vector<StepGraph> late;
  for (int step = 0; step < 1001; ++step) {
    const std::array works{work(random), work(random)};
    healthy.push_back(std::ranges::max(works));
    late.push_back(graph_of({works[0], works[1] + 40}));
  }
  remove_stragglers(late, {});
  std::vector<double> cured(late.size());
  std::ranges::transform(late, cured.begin(), [](const StepGraph& graph) { return simulate(graph, 1).time; });
  EXPECT_NEAR(*median(cured), *median(healthy), 3);
}

TEST(Replay, EndsThoughWronglyMatchedCollectivesWaitForEachOther) {
  StepGraph graph = graph_of({100, 100});
  graph.operations.resize(2, graph.operations.front());
  for (const std::uint32_t rank : {0U, 1U})
    graph.operations[rank].members[rank] = {.rank = rank, .launch = 10, .needed = 10};
  EXPECT_NEAR(simulate(graph, 1).time, 150, 50);
  EXPECT_FALSE(longest_path(graph, 1).links.empty());
}

}  // namespace
}  // namespace ampscope::testing
