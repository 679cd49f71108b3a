// Sharded and model-parallel jobs on GPUs, with known answers.
#include <gmock/gmock.h>

#include <random>
#include <sstream>

#include "reports/checks.hpp"
#include "reports/wording/names.hpp"
#include "support/scripted_run.hpp"

namespace ampscope::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

constexpr std::int64_t kMiB = 1 << 20;
using Ranks = std::vector<int>;

/// Ranks that compute and communicate in turn, with nothing overlapped. It marks no purpose.
class LockStep {
 public:
  explicit LockStep(int ranks) : script(ranks), now_(ranks), step_starts_(ranks) {}

  void compute(auto time_of_rank) {
    for (int rank = 0; rank < std::ssize(now_); ++rank) {
      const Nanoseconds start = now_[rank];
      script[rank].kernel("gemm", start, start, now_[rank] += time_of_rank(rank));
    }
  }
  void compute(int milliseconds) {
    compute([=](int) { return milliseconds * kMs; });
  }
  void idle(int rank, Nanoseconds time) { now_[rank] += time; }

  void collective(const std::string& op, const std::vector<Ranks>& groups, auto bytes_of_rank,
                  Nanoseconds transfer, const std::string& more = "") {
    for (const Ranks& group : groups) {
      const std::string name = std::to_string(group[0]) + '+' + std::to_string(group[1]);
      Nanoseconds end = 0;
      for (const int rank : group) end = std::max(end, now_[rank] + transfer);
      for (const int rank : group) {
        std::ostringstream text;
        text << "collective timing=kernel dtype=bf16 op=" << op << " group=" << name
             << " ranks=" << group.size() << " seq=" << sequences_[name] << " bytes=" << bytes_of_rank(rank)
             << ' ' << more;
        script[rank].annotate(text.str(), now_[rank] + 1, now_[rank] + 5);
        script[rank].kernel("ncclDevKernel", now_[rank] + 2, now_[rank], end, 8);
        now_[rank] = end;
      }
      ++sequences_[name];
    }
  }

  void phase(const char* name, auto body) {
    const std::vector<Nanoseconds> starts = now_;
    body();
    for (int rank = 0; rank < std::ssize(now_); ++rank) script[rank].annotate(name, starts[rank], now_[rank]);
  }

  void end_step(int step) {
    phase("optimizer", [&] { compute(1); });
    for (int rank = 0; rank < std::ssize(now_); ++rank)
      script[rank].step(step, std::exchange(step_starts_[rank], now_[rank]), now_[rank]);
  }

  ScriptedRun script;

 private:
  std::vector<Nanoseconds> now_;
  std::vector<Nanoseconds> step_starts_;
  std::map<std::string, int> sequences_;
};

auto mebibytes(std::int64_t count) {
  return [count](int) { return count * kMiB; };
}

std::string layout_of(const Report& report) { return reports::layout_text(report.layout, report.run.job); }

auto traffic_of(const Report& report, Purpose purpose) {
  const Traffic& traffic = *report.communication.find(purpose);
  return std::tuple(traffic.count, traffic.bytes.value() / kMiB, traffic.transfer.value() / kMs);
}

/// Tensor 2 by data 4, with four layers.
Report tensor_job(const std::map<int, int>& delays_ms = {}) {
  const std::vector<Ranks> tensor{{0, 1}, {2, 3}, {4, 5}, {6, 7}};
  const std::vector<Ranks> data{{0, 2, 4, 6}, {1, 3, 5, 7}};
  LockStep job(8);
  for (int step = 0; step < 12; ++step) {
    for (const char* pass : {"forward", "backward"}) {
      job.phase(pass, [&] {
        for (const auto& [rank, delay] : delays_ms) job.idle(rank, pass[0] == 'f' ? delay * kMs : 0);
        for (int layer = 0; layer < 4; ++layer) {
          job.compute(5);
          job.collective("allreduce", tensor, mebibytes(32), 2 * kMs);
        }
      });
    }
    job.collective("allreduce", data, mebibytes(128), kMs);
    job.end_step(step);
  }
  return job.script.report();
}

TEST(Layout, TellsActivationsFromGradientsByTheirPattern) {
  const Report report = tensor_job();
  EXPECT_EQ(layout_of(report), "data 4 x tensor 2");
  EXPECT_EQ(traffic_of(report, Purpose::activations), std::tuple(8, 256, 16));
  EXPECT_EQ(traffic_of(report, Purpose::gradients), std::tuple(1, 128, 1));
  ASSERT_EQ(report.layout.groups.size(), 6U);
  EXPECT_EQ(std::tuple(report.layout.groups[1].role, report.layout.groups[1].ranks.all()),
            std::tuple(GroupRole::data, Ranks{1, 3, 5, 7}));
  ASSERT_EQ(report.findings.size(), 1U);
  EXPECT_THAT(worded(report.findings[0]).advice, HasSubstr("no bucket size"));
}

TEST(Layout, NamesEveryLateRankAndNoneThatOnlyWaits) {
  const Report report = tensor_job({{1, 30}, {6, 20}, {4, 10}});
  std::vector<std::pair<int, Nanoseconds>> late;
  for (const Finding& each : report.findings) {
    if (each.id != FindingId::straggler) continue;
    late.emplace_back(each.rank->value, *each.cost);
    EXPECT_EQ(std::tuple(each.cause, each.phase), std::tuple(Cause::host, Phase::forward));
  }
  EXPECT_THAT(late,
              ::testing::ElementsAre(std::pair(1, 30 * kMs), std::pair(6, 20 * kMs), std::pair(4, 10 * kMs)));

  Nanoseconds exposed = 0;
  for (const Traffic& each : report.communication.by_purpose) exposed += *each.exposed;
  EXPECT_NEAR(exposed, report.summary.split->exposed_comm.mean, 2);
}

Report sharded_job(const std::string& settings) {
  const std::vector<Ranks> all{{0, 1, 2, 3}};
  LockStep job(4);
  job.script[0].mark("config " + settings);
  for (int step = 0; step < 6; ++step) {
    for (const char* pass : {"forward", "backward"}) {
      job.phase(pass, [&] {
        for (int layer = 0; layer < 3; ++layer) {
          const std::string unit = "unit=layers." + std::to_string(layer);
          job.collective("allgather", all, mebibytes(48), (layer == 1 ? 6 : 3) * kMs, unit);
          job.compute(5);
          if (pass[0] == 'b') job.collective("reducescatter", all, mebibytes(96), 4 * kMs, unit);
        }
      });
    }
    job.end_step(step);
  }
  return job.script.report();
}

TEST(Layout, SaysWhichUnitsOfFsdpAreExposedInItsOwnTerms) {
  const Report report = sharded_job("framework=none sharding=fsdp2");
  EXPECT_EQ(layout_of(report), "FSDP 4");
  EXPECT_EQ(traffic_of(report, Purpose::parameters), std::tuple(6, 288, 24));
  EXPECT_EQ(traffic_of(report, Purpose::gradients), std::tuple(3, 288, 12));
  const UnitTraffic& worst = std::ranges::max(report.communication.by_unit, {}, &Traffic::exposed);
  EXPECT_EQ(std::tuple(worst.unit, worst.exposed, worst.reason),
            std::tuple("layers.1", 12 * kMs, ExposureReason::not_overlapped));
  ASSERT_EQ(report.findings.size(), 1U);
  EXPECT_EQ(report.findings[0].cost, 36 * kMs);
  EXPECT_THAT(reports::word(report.findings[0], report.run.job).advice,
              HasSubstr("reshard_after_forward=False"));
}

TEST(Advice, GivesNoCodeWhereTheUserDoesNotCallFsdp) {
  for (const char* settings : {"sharding=fsdp2", "sharding=fsdp1 framework=lightning", "model=mine"}) {
    const Report report = sharded_job(settings);
    EXPECT_THAT(reports::word(report.findings.at(0), report.run.job).advice, Not(HasSubstr("`"))) << settings;
  }
}

TEST(Advice, KeepsAHybridJobsReplicasTogetherAndEveryCallsArguments) {
  const auto advice = [](const char* settings) {
    const Report report = sharded_job(settings);
    return reports::word(report.findings.at(0), report.run.job).advice;
  };
  EXPECT_THAT(advice("framework=none sharding=fsdp1"),
              HasSubstr("SHARD_GRAD_OP)` (keep its other arguments)"));
  EXPECT_THAT(advice("framework=none sharding=fsdp1 hybrid_shard=1"), Not(HasSubstr("SHARD_GRAD_OP")));
}

TEST(Layout, GradientsReducedInATensorGroupAreNoDimension) {
  LockStep job(2);
  for (int step = 0; step < 4; ++step) {
    for (const char* pass : {"forward", "backward"}) {
      job.phase(pass, [&] {
        job.compute(5);
        job.collective("allreduce", {{0, 1}}, mebibytes(32), kMs);
      });
    }
    job.collective("allreduce", {{0, 1}}, mebibytes(1), kMs);
    job.end_step(step);
  }
  EXPECT_EQ(layout_of(job.script.report()), "tensor 2");
}

TEST(Layout, WeightsThatAreBroadcastAfterMarkedBucketsAreParameters) {
  LockStep job(2);
  for (int step = 0; step < 4; ++step) {
    job.phase("backward", [&] {
      job.compute(5);
      job.collective("allreduce", {{0, 1}}, mebibytes(32), kMs, "bucket=0");
    });
    job.collective("broadcast", {{0, 1}}, mebibytes(32), kMs);
    job.end_step(step);
  }
  EXPECT_EQ(traffic_of(job.script.report(), Purpose::parameters), std::tuple(1, 32, 1));
}

TEST(Rounds, NeedAPassBetweenThem) {
  const auto rounds = [](int micro_batches, const std::vector<int>& sizes) {
    LockStep job(2);
    job.script[0].mark("config accumulate=" + std::to_string(micro_batches));
    for (int step = 0; step < 4; ++step) {
      for (int batch = 0; batch < micro_batches; ++batch) {
        job.phase("backward", [&] { job.compute(20); });
        for (const int size : sizes)
          job.collective("allreduce", {{0, 1}}, mebibytes(size), kMs, "purpose=gradients");
      }
      job.end_step(step);
    }
    return job.script.report().exposure->rounds;
  };
  EXPECT_EQ(rounds(1, {8, 1, 8, 1}), 1);
  EXPECT_EQ(rounds(2, {8}), 2);
}

/// In each step one rank's experts get three times the tokens.
Report expert_job(auto fullest_in_step) {
  std::minstd_rand random(1);  // NOLINT(bugprone-random-generator-seed)
  LockStep job(4);
  for (int step = 0; step < 12; ++step) {
    const auto load = [&](int rank) { return rank == fullest_in_step(step) ? 3 : 1; };
    const auto tokens = [&](int rank) {
      return load(rank) * 10 * kMiB + static_cast<std::int64_t>(random() % 100'000);
    };
    for (const char* pass : {"forward", "backward"}) {
      job.phase(pass, [&] {
        for (int layer = 0; layer < 2; ++layer) {
          job.compute(4);
          job.collective("alltoall", {{0, 1, 2, 3}}, tokens, kMs / 2);
          job.compute([&](int rank) { return load(rank) * 2 * kMs; });
          job.collective("alltoall", {{0, 1, 2, 3}}, tokens, kMs / 2);
        }
      });
    }
    job.collective("allreduce", {{0, 1, 2, 3}}, mebibytes(100), kMs / 10);
    job.end_step(step);
  }
  return job.script.report();
}

TEST(Experts, ARankWithMoreTokensIsNamedWithThatCause) {
  const Report report = expert_job([](int) { return 2; });
  EXPECT_EQ(layout_of(report), "data 4 with expert 4");
  const Finding& late = report.findings.at(0);
  EXPECT_EQ(std::tuple(late.id, late.rank, late.cause, late.cost),
            std::tuple(FindingId::straggler, RankNumber{2}, Cause::expert_load, 16 * kMs));
  EXPECT_EQ(finding(report, "collective_mismatch"), nullptr);
}

TEST(Experts, ALoadThatMovesBetweenRanksIsStillUneven) {
  const Report report = expert_job([](int step) { return step % 4; });
  EXPECT_EQ(std::tuple(report.findings.at(0).id, report.findings[0].cost),
            std::tuple(FindingId::uneven_experts, 12 * kMs));
  EXPECT_NEAR(report.communication.expert_imbalance.value(), 2, 0.01);
}

TEST(Experts, SizesThatVaryShareARowWhichTheGateJudges) {
  const Report report = expert_job([](int) { return 2; });
  ASSERT_EQ(report.bandwidth.size(), 2U);
  EXPECT_EQ(std::tuple(report.bandwidth[1].op, report.bandwidth[1].count),
            std::tuple(CollectiveOp::alltoall, 96));
  // The all-to-alls reach 47 GB/s, and the one allreduce far more.
  EXPECT_TRUE(report_check("busbw<100GB/s")(report));
}

}  // namespace
}  // namespace ampscope::testing
