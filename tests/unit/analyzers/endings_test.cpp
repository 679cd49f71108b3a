// Why a job ended, from scripted records.
#include <gmock/gmock.h>

#include <csignal>
#include <random>

#include "support/scripted_run.hpp"

namespace ampscope::testing {
namespace {

using enum EventKind;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using Events = std::vector<LogEvent>;

constexpr Nanoseconds kSecond = 1000 * kMs;
constexpr Nanoseconds kNoon = 1'767'268'800 * kSecond;
const std::string kOutOfMemory = "OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB.";
const std::string kLostPeer =
    "DistBackendError: NCCL error: remote process exited or there was a network error";
const std::string kTimeLimit = "*** JOB 7 ON a CANCELLED AT 2026-01-01T12:00:00 DUE TO TIME LIMIT ***";

LogEvent raised(int rank, std::string text) { return {.kind = crash, .rank = rank, .text = std::move(text)}; }
LogEvent said(EventKind kind, std::string text = "") { return {.kind = kind, .text = std::move(text)}; }
LogEvent exited(int code) { return {.kind = EventKind::exit, .exit_code = code}; }
LogEvent killed(int signal, std::optional<int> rank = {}) {
  return {.kind = EventKind::exit, .rank = rank, .signal = signal};
}

LogEvent at(Nanoseconds seconds, LogEvent event) {
  event.time = kNoon + seconds * kSecond;
  return event;
}

/// As a reader gives the lines of these steps.
Events trained(std::int64_t first, std::int64_t last) {
  return {{.kind = progress, .step = first},
          {.kind = progress, .step = first + 1},
          {.kind = progress, .step = last, .count = last - first - 1}};
}

Events operator+(Events events, const Events& more) {
  events.insert(events.end(), more.begin(), more.end());
  return events;
}

void write_log(Sink& sink, const std::string& name, const Events& events,
               const std::vector<Record>& others = {}) {
  ProcessWriter writer(sink, {.source = name, .format = "log", .shows = {.times = false}});
  std::int64_t line = 0;
  for (LogEvent event : events) {
    event.order = line += event.count;
    writer.add(event);
    if (event.kind == progress) writer.add(Update{.order = line, .step = event.step});
  }
  for (const Record& record : others) writer.add(record);
  writer.finish();
}

Report report_on(const std::map<std::string, Events>& logs) {
  Collector collector;
  for (const auto& [name, events] : logs) write_log(collector, name, events);
  return analyze(collector.take_run());
}

JobEnd end_of(const Events& events) { return report_on({{"job.log", events}}).endings.last; }

std::string gist(const JobEnd& end) {
  std::string text =
      std::string(name_of(end.state)) + ' ' + std::string(end.cause ? name_of(*end.cause) : "-");
  for (const RankNumber rank : end.ranks) text += ' ' + std::to_string(rank.value);
  return text;
}

TEST(Endings, EachMessageHasItsCause) {
  const std::pair<std::string, const char*> messages[] = {
      {kOutOfMemory, "gpu_memory"},
      {"RuntimeError: CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
       "gpu_memory"},
      {"RuntimeError: DefaultCPUAllocator: can't allocate memory: you tried to allocate 9 bytes",
       "host_memory"},
      {"OutOfMemoryError: Task was killed due to the node running low on memory.", "host_memory"},
      {"RuntimeError: unable to write to file </torch_1_2_3>: No space left on device (28)", "shared_memory"},
      {"RuntimeError: CUDA driver error: out of memory", "gpu_memory"},
      {"OSError: [Errno 28] No space left on device", "disk"},
      {"OSError: [Errno 122] Disk quota exceeded", "disk"},
      {"RuntimeError: CUDA error: uncorrectable ECC error encountered", "gpu_hardware"},
      {"RuntimeError: CUDA error: an illegal memory access was encountered", "exception"},
      {"ConnectionResetError: [Errno 104] Connection reset by peer", "exception"},
      {"ValueError: no such split", "exception"}};
  for (const auto& [message, cause] : messages)
    EXPECT_EQ(gist(end_of({raised(3, message)})), std::string("failed ") + cause + " 3") << message;
}

TEST(Endings, TheSchedulersVerdicts) {
  const std::pair<std::string, const char*> verdicts[] = {
      {kTimeLimit, "stopped time_limit"},
      {"*** JOB 7 ON a CANCELLED AT T DUE TO PREEMPTION ***", "stopped preempted"},
      {"*** JOB 7 ON a CANCELLED AT T DUE TO NODE FAILURE, SEE SLURMCTLD LOG FOR DETAILS ***",
       "failed node_failure"},
      {"*** JOB 7 ON a CANCELLED AT T ***", "stopped signal"},
      {"Detected 1 oom_kill event in StepId=7.0.", "failed host_memory"},
      {"Reason: OOMKilled", "failed host_memory"}};
  for (const auto& [verdict, expected] : verdicts) {
    EXPECT_EQ(
        gist(end_of(trained(1, 9) + Events{said(scheduler, verdict), raised(1, kLostPeer), killed(SIGKILL)})),
        expected);
  }
}

TEST(Endings, NoOrderOfTheConsequencesHidesTheCause) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): a failure must repeat
  Events events{raised(0, kLostPeer),
                raised(1, "RuntimeError: [Rank 1]: Ranks 3 failed to pass monitoredBarrier in 2000 ms"),
                {.kind = timeout, .rank = 2},
                raised(3, kOutOfMemory),
                said(exception, "ChildFailedError:"),
                said(scheduler, "*** STEP 7.0 ON a CANCELLED AT T ***"),
                killed(SIGABRT),
                killed(SIGKILL),
                exited(1)};
  for (int round = 0; round < 100; ++round) {
    std::ranges::shuffle(events, random);
    const JobEnd end = end_of(trained(1, 9) + events);
    ASSERT_EQ(gist(end), "failed gpu_memory 3");
    EXPECT_EQ(end.evidence.at(0).text, kOutOfMemory);
    EXPECT_EQ(end.step, 9);
  }
}

TEST(Endings, WithoutEvidenceTheCauseIsUnknown) {
  EXPECT_EQ(gist(end_of(trained(1, 9))), "unknown unknown");
  EXPECT_EQ(gist(end_of({exited(1)})), "failed unknown");
  EXPECT_EQ(gist(end_of({raised(1, kLostPeer), exited(1)})), "failed unknown");
  EXPECT_EQ(gist(end_of({killed(SIGKILL, 2)})), "failed signal 2");
}

TEST(Endings, ErrorsThatTheJobOutlivedAreNotBlamed) {
  const LogEvent harmless = said(exception, "ModuleNotFoundError: No module named 'a'");
  EXPECT_EQ(gist(end_of({harmless, said(launch), exited(1)})), "failed unknown");
  EXPECT_EQ(gist(end_of({harmless, said(start), said(exception, kOutOfMemory), exited(1)})),
            "failed gpu_memory");
  EXPECT_EQ(gist(end_of(Events{harmless} + trained(1, 9) + Events{said(finish)})), "finished -");
  EXPECT_EQ(
      gist(end_of(Events{raised(1, kOutOfMemory)} + trained(1, 500) + Events{said(scheduler, kTimeLimit)})),
      "stopped time_limit");
}

TEST(Endings, ATracebackThatTheJobRanOnAfterIsNoCause) {
  const Events stop{said(exception, "KeyError: 'a'"), said(scheduler, kTimeLimit), killed(SIGKILL),
                    exited(1)};
  EXPECT_EQ(gist(report_on({{"job.out", trained(1, 9)}, {"job.err", stop}}).endings.last),
            "stopped time_limit");
}

TEST(Endings, ClosingWordsDoNotHideWhatFollows) {
  EXPECT_EQ(gist(end_of(trained(1, 9) + Events{said(finish), said(exception, "KeyError: 'a'")})),
            "failed exception");
  EXPECT_EQ(gist(end_of(trained(1, 9) + Events{said(finish)} + trained(10, 50))), "unknown unknown");
}

TEST(Endings, WhatFollowsAStopOrATimeoutIsItsConsequence) {
  const LogEvent late = raised(1, "RuntimeError: Storage size calculation overflowed");
  EXPECT_EQ(gist(end_of({said(scheduler, kTimeLimit), late, exited(1)})), "stopped time_limit");
  EXPECT_EQ(gist(end_of({late, said(scheduler, kTimeLimit)})), "failed exception 1");
  EXPECT_EQ(gist(end_of({{.kind = timeout, .rank = 1}, late, said(scheduler, kTimeLimit)})), "hung unknown");
}

TEST(Endings, AnEarlierExceptionOfAChainMayBeTheCause) {
  LogEvent event = raised(0, "RuntimeError: could not save");
  event.chain = "OSError: [Errno 28] No space left on device";
  EXPECT_EQ(gist(end_of({event})), "failed disk 0");
  event.chain = kLostPeer;
  EXPECT_EQ(gist(end_of({event, raised(2, "KeyError: 'a'")})), "failed exception 2");
}

TEST(Endings, TheAllocatorsMessageDecidesTheAdvice) {
  const auto advice = [](const std::string& holders) {
    const std::string message =
        kOutOfMemory + " GPU 0 has a total capacity of 80.00 GiB of which 1.00 GiB is free. " + holders;
    return worded(report_on({{"job.log", {raised(0, message)}}}).findings.at(0)).advice;
  };
  EXPECT_THAT(
      advice(
          "Process 7 has 50.00 GiB memory in use. Including non-PyTorch memory, this process has 29.00 GiB"),
      HasSubstr("other processes"));
  // In a container, the one process that is listed is this one.
  EXPECT_THAT(
      advice(
          "Process 7 has 79.00 GiB memory in use. Of the allocated memory 77.00 GiB is allocated by PyTorch"),
      HasSubstr("smaller micro-batch, "));
  EXPECT_THAT(
      advice("60.00 GiB is allocated by PyTorch, and 18.00 GiB is reserved by PyTorch but unallocated"),
      HasSubstr("expandable_segments"));
}

TEST(Endings, AKernelsMessageNeedsATieToTheFailure) {
  const Events job = trained(1, 9) + Events{raised(1, "RuntimeError: CUDA error: unspecified launch failure"),
                                            at(0, exited(1))};
  const auto with_xid = [&job](int number, Nanoseconds seconds) {
    const LogEvent xid = at(seconds, {.kind = kernel, .host = "b", .value = number, .text = "NVRM: Xid"});
    return report_on({{"job.log", job}, {"dmesg", {xid}}}).endings.last;
  };
  EXPECT_EQ(gist(with_xid(79, -20)), "failed gpu_hardware 1");
  EXPECT_THAT(with_xid(79, -20).hosts, ElementsAre("b"));
  EXPECT_EQ(gist(with_xid(79, -86400)), "failed exception 1");
  EXPECT_EQ(gist(with_xid(31, -20)), "failed exception 1");
}

TEST(Endings, ALinkIsBlamedOnlyOnItsOwnHostsWord) {
  const LogEvent retries{
      .kind = nccl, .host = "a", .text = "NET/IB : Got completion from peer 10.0.0.2<1> with error 12"};
  const LogEvent down{.kind = nccl, .host = "b", .text = "NET/IB : Got async event : port error"};
  EXPECT_EQ(gist(end_of({retries, raised(1, kLostPeer)})), "failed unknown");
  const JobEnd end = end_of({down, retries, raised(1, kLostPeer)});
  EXPECT_EQ(gist(end), "failed network");
  EXPECT_THAT(end.hosts, ElementsAre("b"));
  EXPECT_EQ(gist(end_of(Events{down} + trained(1, 50) + Events{raised(1, kLostPeer)})), "failed unknown");
}

TEST(Endings, AttemptsInOneLogAndInSeveral) {
  const Events first = trained(1, 40) + Events{raised(3, "ValueError: a")};
  const Events second = trained(31, 80) + Events{raised(5, kOutOfMemory)};
  for (const Report& report :
       {report_on({{"job.log", first + second}}), report_on({{"b.log", first}, {"a.log", second}})}) {
    EXPECT_EQ(gist(report.endings.last), "failed gpu_memory 5");
    ASSERT_EQ(report.endings.earlier.size(), 1);
    EXPECT_EQ(gist(report.endings.earlier[0].end), "failed exception 3");
    EXPECT_EQ(report.endings.earlier[0].lost_steps, 10);
    EXPECT_EQ(report.endings.earlier[0].lost_time, std::nullopt);
  }
}

TEST(Endings, AJobsNumberOrdersItsLogs) {
  const Report report = report_on({{"slurm-1001.out", trained(1, 550) + Events{said(scheduler, kTimeLimit)}},
                                   {"slurm-1002.err", {raised(0, "KeyError: 'a'")}},
                                   {"slurm-1003.out", trained(1, 90) + Events{said(finish)}}});
  EXPECT_EQ(gist(report.endings.last), "finished -");
  ASSERT_EQ(report.endings.earlier.size(), 2);
  EXPECT_EQ(report.endings.earlier[0].lost_steps, 550);
  EXPECT_THAT(worded(*finding(report, "restart")).advice, HasSubstr("without a checkpoint"));
}

TEST(Endings, TheErrorsOfARequeuedJobGoToTheAttemptOfTheirTime) {
  const Events out{at(0, {.kind = progress, .step = 1}), at(90, {.kind = progress, .step = 50, .count = 49}),
                   said(start), at(400, {.kind = progress, .step = 41}),
                   at(500, {.kind = progress, .step = 90, .count = 49})};
  const Report report =
      report_on({{"job.out", out}, {"job.err", {at(95, said(scheduler, "DUE TO PREEMPTION"))}}});
  EXPECT_EQ(gist(report.endings.last), "unknown unknown");
  EXPECT_EQ(gist(report.endings.earlier.at(0).end), "stopped preempted");
  EXPECT_EQ(report.endings.earlier.at(0).lost_time, 310 * kSecond);
}

TEST(Endings, ARunThatFinishedCostsTheNextNothing) {
  const Report report =
      report_on({{"job.log", trained(1, 9) + Events{said(finish), said(start)} + trained(1, 9)}});
  EXPECT_THAT(report.findings, IsEmpty());
}

JobEnd recorded_end(const std::vector<Ending>& endings, const Events& logged = {}) {
  Collector collector;
  for (int rank = 0; rank < std::ssize(endings); ++rank) {
    ScriptedRank process(collector, scripted_process(rank, static_cast<int>(endings.size())));
    for (int step = 0; step < 5; ++step) process.step(step, step * 10 * kMs, (step + 1) * 10 * kMs);
    process.add(endings[static_cast<std::size_t>(rank)]);
    process.finish();
  }
  if (!logged.empty()) write_log(collector, "job.err", logged);
  return analyze(collector.take_run()).endings.last;
}

TEST(Endings, ARecordingHasTheSameCauses) {
  EXPECT_EQ(gist(recorded_end({{.exit_code = 0}, {.exit_code = 0}})), "finished -");
  EXPECT_EQ(gist(recorded_end({{.exception = kLostPeer}, {.exception = kOutOfMemory}})),
            "failed gpu_memory 1");
  EXPECT_EQ(gist(recorded_end({{.signal = SIGTERM}, {.signal = SIGTERM}})), "stopped signal");
}

TEST(Endings, ALogTellsWhyARecordedJobWasKilled) {
  EXPECT_EQ(gist(recorded_end({{.signal = SIGTERM}, {.signal = SIGTERM}}, {said(scheduler, kTimeLimit)})),
            "stopped time_limit");
  const LogEvent kill{.kind = kernel, .pid = 1, .text = "Out of memory: Killed process 1 (python)"};
  EXPECT_EQ(gist(recorded_end({{.exception = kLostPeer}, {.signal = SIGKILL}}, {kill})),
            "failed host_memory 1");
}

TEST(Endings, TheSettingsOfAnOlderDatabaseStillTellThem) {
  Collector collector;
  std::vector<Record> records{Ending{.exception = kOutOfMemory}};
  for (std::int64_t step = 1; step <= 20; ++step) {
    records.emplace_back(Update{.order = step, .step = step, .outcome = Outcome::applied, .loss = 2});
    records.emplace_back(
        LoggedSteps{.order = step, .step = step, .step_time = (step == 9 ? 61 : 1) * kSecond});
  }
  for (const auto& [key, value] : SettingTexts{{"failed_rank", "5"},
                                               {"failed_ranks", "2 5"},
                                               {"failed_after_step", "20"},
                                               {"last_evaluation_loss", "not finite"},
                                               {"logged_pause.checkpoint.9.9", "60000000000"}})
    records.emplace_back(Setting{.key = key, .value = value});
  write_log(collector, "job.log", {}, records);
  const Report report = analyze(collector.take_run());
  EXPECT_EQ(gist(report.endings.last), "failed gpu_memory 2 5");
  EXPECT_EQ(finding(report, "rank_failed")->rank, RankNumber{5});
  EXPECT_EQ(report.run_time->parts[RunPart::checkpoint], 60 * kSecond);
  EXPECT_EQ(report.amp.verdict, AmpVerdict::unknown);
  EXPECT_THAT(report.run.ranks.front().config, IsEmpty());
}

}  // namespace
}  // namespace ampscope::testing
