// How the sightings of a collective are merged with each other, and with what the GPU did.
#include <gmock/gmock.h>

#include "support/scripted_run.hpp"

namespace ampscope::testing {
namespace {

constexpr Nanoseconds kSecond = 1000 * kMs;

/// Two ranks with three steps of 10 ms, each of which computes for 4 ms after what `communicate` launches.
template <typename Communicate>
Report run_steps(Communicate communicate) {
  ScriptedRun run(2);
  for (int rank = 0; rank < 2; ++rank) {
    for (int step = 0; step < 3; ++step) {
      const Nanoseconds start = 10 * kMs * step;
      run[rank].step(step, start, start + 10 * kMs);
      communicate(run[rank], run[rank].origin + start, CorrelationId{1000} + step);
      run[rank].kernel("gemm", start + kMs, start + 6 * kMs, start + 10 * kMs);
    }
  }
  return run.report();
}

auto copying_in_an_allgather(CopyKind kind) {
  return [kind](ScriptedRank& rank, Nanoseconds start, CorrelationId id) {
    rank.add(CollectiveCall{.start = start + 10,
                            .end = start + 50,
                            .thread = 1,
                            .witness = Witness::host_op,
                            .op = CollectiveOp::allgather});
    rank.add(ApiCall{start + 20, start + 30, 1, rank.intern("cudaMemcpyAsync"), id});
    rank.add(Copy{start + kMs, start + 6 * kMs, 0, 20, kind, 1 << 20, id});
  };
}

TEST(Sightings, PeerCopiesInACollectivesRangeAreThatCollective) {
  const Report report = run_steps(copying_in_an_allgather(CopyKind::peer_to_peer));
  ASSERT_EQ(report.run.ranks[0].collectives.size(), 3U);
  for (const Collective& each : report.run.ranks[0].collectives) EXPECT_EQ(each.time.length(), 5 * kMs);
}

TEST(Sightings, AFrameworksOwnCopyInThatRangeIsNot) {
  const Report report = run_steps(copying_in_an_allgather(CopyKind::device_to_device));
  ASSERT_EQ(report.run.ranks[0].collectives.size(), 3U);
  for (const Collective& each : report.run.ranks[0].collectives) EXPECT_FALSE(each.timed);
}

TEST(Sightings, WithoutAKernelEachWitnessAddsWhatItKnows) {
  const Report report = run_steps([](ScriptedRank& rank, Nanoseconds start, CorrelationId id) {
    const auto op = CollectiveOp::broadcast;
    rank.add(CollectiveCall{.start = start + 10,
                            .end = start + 50,
                            .thread = 1,
                            .op = op,
                            .group = rank.intern("world"),
                            .sequence = id});
    rank.add(CollectiveCall{.start = start + 20,
                            .end = start + 40,
                            .thread = 1,
                            .witness = Witness::nccl_nvtx,
                            .op = op,
                            .bytes = 64});
  });
  ASSERT_EQ(report.run.ranks[0].collectives.size(), 3U);
  const Collective first = report.run.ranks[0].collectives[0];
  EXPECT_EQ(first.sequence, 1000);
  EXPECT_EQ(first.bytes, 64);
}

TEST(Sightings, AnIdThatComesRoundAgainLeadsToItsLatestLaunch) {
  ScriptedRun run(1);
  ScriptedRank& rank = run[0];
  for (int step = 0; step < 3; ++step) {
    const Nanoseconds start = 3600 * kSecond * step;
    rank.step(step, start, start + 3600 * kSecond);
    const Nanoseconds launch = rank.origin + start + kMs;
    rank.add(ApiCall{launch, launch + 1, 1, rank.intern("cuLaunchKernelEx"), 7});
    rank.add(Kernel{launch + kMs, launch + 2 * kMs, 0, 7,
                    rank.intern("ncclDevKernel_AllReduce_Sum_f32_RING_LL"), 7});
  }
  const Report report = run.report();
  std::vector<Nanoseconds> queued_for;
  for (const Collective& each : report.run.ranks[0].collectives)
    queued_for.push_back(each.time.start - each.launch);
  EXPECT_THAT(queued_for, ::testing::ElementsAre(kMs, kMs, kMs));
}

}  // namespace
}  // namespace ampscope::testing
