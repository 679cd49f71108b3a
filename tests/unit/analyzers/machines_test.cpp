// What a machine's samples explain, and hosts with several ranks in the link test.
#include <gmock/gmock.h>

#include "support/scripted_run.hpp"

namespace ampscope::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr Nanoseconds kSecond = 1000 * kMs;
constexpr int kSteps = 120;

struct Delay {
  Nanoseconds idle = 0;
  Nanoseconds compute = 0;
  Nanoseconds transfer = 0;
};

/// Three GPU ranks on hosts of their own. A step computes for 200 ms, and rank 1 is delayed in the affected
/// ones. `sicken` changes the samples of those steps on that rank.
Report job(
    Delay delay, auto sicken, bool (*is_affected)(int step) = [](int) { return true; },
    const char* error = nullptr) {
  ScriptedRun script(3);
  Nanoseconds now = 0;
  for (int step = 0; step < kSteps; ++step) {
    const Delay own = is_affected(step) ? delay : Delay();
    const Nanoseconds end = now + 210 * kMs + own.idle + own.compute + own.transfer;
    for (int rank = 0; rank < 3; ++rank) {
      ScriptedRank& each = script[rank];
      const Nanoseconds start = now + (rank == 1 ? own.idle : 0);
      const Nanoseconds done = start + 200 * kMs + (rank == 1 ? own.compute : 0);
      each.process().host = "host" + std::to_string(rank);
      each.step(step, now, end);
      each.kernel("gemm", start, start, done);
      each.allreduce(step, 1 << 20, done, done + 5, "timing=kernel");
      each.kernel("ncclDevKernel", done + 2, done + 2, end, 8);
      MachineSample sample{.start = each.origin + now,
                           .end = each.origin + end,
                           .cpu_time = 50 * kMs,
                           .cpu_wait = kMs,
                           .cpu_throttled = 0,
                           .swap_faults = 0,
                           .port_errors = 0,
                           .links_downed = 0,
                           .gpu = 5,
                           .gpu_clock = 1900,
                           .gpu_hot = 0,
                           .gpu_braked = 0,
                           .gpu_locked = 0,
                           .gpu_capped = 0,
                           .power_limit = 700'000,
                           .pcie_width = 16,
                           .gpu_shared = 0};
      if (rank == 1 && is_affected(step)) sicken(sample);
      each.add(sample);
    }
    now = end;
  }
  for (int rank = 0; error != nullptr && rank < 3; ++rank)
    script[rank].add(Ending{.time = script[rank].origin + now, .exit_code = 1, .exception = error});
  return script.report();
}

std::string cause_of(const Report& report, std::string_view id) {
  const Finding* found = finding(report, id);
  return found == nullptr ? "no finding" : std::string(found->cause ? name_of(*found->cause) : "none");
}

std::int64_t length(const MachineSample& sample) { return sample.end - sample.start; }

constexpr Delay kLateHost{.idle = 100 * kMs};
constexpr Delay kSlowGpu{.compute = 100 * kMs};
constexpr auto kHealthy = [](MachineSample& /*sample*/) {};
constexpr auto kContended = [](MachineSample& sample) { sample.cpu_wait = 100 * kMs; };
constexpr auto kCapped = [](MachineSample& sample) {
  sample.gpu_capped = length(sample);
  sample.gpu_clock = 1250;
};
constexpr auto kFromHalfway = [](int step) { return step >= kSteps / 2; };

TEST(Machines, ExplainALateRank) {
  const auto cause = [](Delay delay, auto sicken) { return cause_of(job(delay, sicken), "straggler"); };
  EXPECT_EQ(cause(kLateHost, kContended), "cpu_contention");
  EXPECT_EQ(cause(kLateHost, [](MachineSample& s) { s.cpu_throttled = s.cpu_wait = 100 * kMs; }),
            "cpu_quota");
  EXPECT_EQ(cause(kLateHost, [](MachineSample& s) { s.swap_faults = 900; }), "swapping");
  EXPECT_EQ(cause(kSlowGpu, [](MachineSample& s) { s.gpu_shared = length(s); }), "gpu_shared");
  EXPECT_EQ(cause(kSlowGpu,
                  [](MachineSample& s) {
                    kCapped(s);
                    s.power_limit = 300'000;
                  }),
            "gpu_throttled");
}

TEST(Machines, AreNotBlamedForWhatIsNormalOrTooSmallOrOnTheOtherSide) {
  const auto cause = [](Delay delay, auto sicken) { return cause_of(job(delay, sicken), "straggler"); };
  EXPECT_EQ(cause(kSlowGpu, kCapped), "device");
  EXPECT_EQ(cause(kSlowGpu, kContended), "device");
  EXPECT_EQ(cause(kSlowGpu, [](MachineSample& s) { s.pcie_width = 4; }), "device");
  EXPECT_EQ(cause(kLateHost, [](MachineSample& s) { s.cpu_wait = 10 * kMs; }), "host");
  EXPECT_THAT(worded(*finding(job(kSlowGpu, kHealthy), "straggler")).advice,
              HasSubstr("shows nothing unusual"));
  EXPECT_FALSE(finding(job(kSlowGpu, kCapped), "straggler")->machine);
}

TEST(Machines, ExplainASlowdownAndStallsByTheirOwnPast) {
  const Report slower = job(kLateHost, kContended, kFromHalfway);
  EXPECT_EQ(cause_of(slower, "slowdown"), "cpu_contention");
  EXPECT_THAT(finding(slower, "slowdown")->hosts, ElementsAre("host1"));
  EXPECT_THAT(worded(*finding(slower, "slowdown")).message, HasSubstr("in its usual steps"));
  const auto errors = [](MachineSample& s) { s.port_errors = 30; };
  EXPECT_EQ(cause_of(job({.transfer = 100 * kMs}, errors, kFromHalfway), "slowdown"), "port_errors");

  const auto now_and_then = [](int step) { return step % 17 == 16; };
  const auto frozen = [](MachineSample& s) { s.cpu_wait = kSecond; };
  EXPECT_EQ(cause_of(job({.idle = kSecond}, frozen, now_and_then), "stalls"), "cpu_contention");
  EXPECT_EQ(cause_of(job({.idle = kSecond}, kHealthy, now_and_then), "stalls"), "unknown");
}

TEST(Machines, ExplainAFailureOnlyByAFaultThatCameJustBeforeIt) {
  const auto xid = [](MachineSample& s) { s.xid = 79; };
  const auto at_the_end = [](int step) { return step == kSteps - 1; };
  const char* const lost = "DistBackendError: NCCL error: remote process exited or there was a network error";
  const Report failed = job({}, xid, at_the_end, lost);
  EXPECT_EQ(cause_of(failed, "rank_failed"), "gpu_hardware");
  EXPECT_THAT(failed.endings.last.hosts, ElementsAre("host1"));
  EXPECT_EQ(cause_of(job(
                         {}, [](MachineSample& s) { s.links_downed = 1; }, at_the_end, lost),
                     "rank_failed"),
            "network");
  EXPECT_EQ(cause_of(job({}, xid, at_the_end, "KeyError: 'a'"), "rank_failed"), "exception");
  const char* const cuda = "RuntimeError: CUDA error: an illegal memory access was encountered";
  EXPECT_EQ(
      cause_of(job({}, [](MachineSample& s) { s.xid = 31; }, at_the_end, cuda), "rank_failed"), "exception");
  EXPECT_EQ(cause_of(job({}, xid, [](int step) { return step == 9; }, cuda), "rank_failed"), "exception");
}

TEST(LinkSurvey, NamesTheOneSlowRankOfAHostWhoseSumLooksWell) {
  std::vector<LinkSample> samples;
  for (int sender = 0; sender < 32; ++sender) {
    for (int receiver = sender % 8; receiver < 32; receiver += 8) {
      samples.push_back({std::to_string(sender / 8), std::to_string(receiver / 8), sender, receiver, "send",
                         sender % 8, receiver == 21 ? 20e9 : 45e9});
    }
  }
  const LinkSurvey survey = survey_links(samples);
  ASSERT_EQ(survey.slow_hosts.size(), 1U);
  const LinkFault& fault = survey.slow_hosts.front();
  EXPECT_EQ(std::tuple(fault.end.host, fault.direction, fault.rate),
            std::tuple("2", LinkDirection::receives, 20e9));
  EXPECT_THAT(fault.ranks, ElementsAre(RankNumber{21}));
  EXPECT_TRUE(survey.slow_pairs.empty());
}

}  // namespace
}  // namespace ampscope::testing
