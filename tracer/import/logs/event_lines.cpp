#include "tracer/import/logs/event_lines.hpp"

#include <re2/set.h>

#include <csignal>
#include <map>
#include <memory>
#include <vector>

#include "tracer/import/logs/tracebacks.hpp"
#include "tracer/records/text.hpp"

namespace ampscope::import {
namespace {

struct Rule {
  EventKind kind;
  /// Its named groups give the event's members. The text is what follows the match's start, unless a group
  /// has it.
  const char* pattern;
  const char* sign = pattern;  ///< A part of the pattern that is quick to look for.
  bool is_of_a_launcher = false;
};

using enum EventKind;
#define NCCL_HOST R"((?P<host>[\w.-]+):(?P<pid>\d{1,9}):\d+ \[\d+\] )"
#define KERNEL_HOST R"((?:(?P<host>[\w.-]+) kernel: (?:\[[^\]]*\] )?)?)"

/// The first that fits a line is taken. Each names the code that prints it.
// clang-format off
constexpr Rule kRules[] = {
    // ProcessGroupNCCL.cpp, Gloo, and the C++ runtime. The rank in a subgroup's line is not the job's.
    {crash, R"((?:(?:default_pg\) |\[)Rank (?P<rank>\d{1,6})\] [\w ]*)?watchdog thread terminated with exception: (?P<text>.*))",
     "watchdog thread terminated"},
    {timeout, R"(Watchdog caught collective operation timeout|watchdog got stuck for \d|Timed out waiting \d+ms for )"
              "|due to a collective timeout|Timeout at NCCL work"},
    {crash, R"(what\(\): +(?P<text>.*))", R"(what\(\): )"},
    // argparse, and Python when it cannot find the program
    {crash, R"([\w.-]+\.py: error: |python[\d.]*: (?:can't open file|No module named|Error while finding module))",
     R"(\.py: error: |: can't open file|\d: No module named|n: No module named|while finding module)"},
    // tyro, Click and Abseil
    {crash, "Unrecognized options: |Error: No such option|FATAL Flags parsing error"},

    // slurmstepd and srun
    {scheduler, R"(\*\*\* (?:JOB|STEP) \S+ (?:ON \S+ )?(?:CANCELLED|FAILED|STEPD TERMINATED))", R"(\*\*\* (?:JOB|STEP) )"},
    {scheduler, R"(Detected \d+ oom[_-]kill event|Exceeded (?:job|step) memory limit|exceeded (?:virtual )?memory limit \(\d+ > )"},
    {scheduler, R"(srun: error: (?P<host>[^\s:]+): tasks? [\d,-]+: Out Of Memory)", "srun: error"},
    {scheduler, R"(srun: error: Node failure on (?P<host>\S+))", "srun: error"},
    {EventKind::exit, R"(srun: error: (?P<host>[^\s:]+): tasks? (?P<tasks>[\d,-]+): (?:Exited with exit code (?P<code>\d{1,3})|(?P<signal>[A-Z][a-z]+)))",
     "srun: error"},
    // PBS and LSF, and `kubectl describe`, `get` and `events`
    {scheduler, R"(PBS: job killed: (?:walltime|cput|[pv]?mem) |TERM_(?:RUNLIMIT|CPULIMIT|MEMLIMIT|PREEMPT|OWNER|ADMIN): [Jj]ob killed)"},
    {EventKind::exit, R"(^Exited with exit code (?P<code>\d{1,3})\.$)", "Exited with exit code"},
    {scheduler, R"((?:[Rr]eason"?: *"?|  )(?:OOMKilled|DeadlineExceeded|NodeLost|PreemptionByScheduler)\b|The node was low on resource: |Preempted by (?:a )?pod)",
     "OOMKilled|DeadlineExceeded|NodeLost|PreemptionByScheduler|low on resource|Preempted by"},

    // torchrun, DeepSpeed's launcher, torch.multiprocessing, Lightning, Open MPI, Ray, faulthandler and the shell
    {EventKind::exit, R"(failed \(exitcode: (?P<code>-?[1-9]\d{0,2})\)(?: local_rank: \d+ \(pid: (?P<pid>\d{1,9}))?)", R"(failed \(exitcode)", true},
    {EventKind::exit, R"(exits with return code = (?P<code>-?[1-9]\d{0,2})\b)", "exits with return code", true},
    {EventKind::exit, R"(process \d+ terminated with (?:signal (?P<signal>SIG\w+)|exit code (?P<code>\d{1,3})))", " terminated with ", true},
    {EventKind::exit, R"(Child process with PID (?P<pid>\d{1,9}) terminated with code (?P<code>-?[1-9]\d{0,2}))", " terminated with ", true},
    {EventKind::exit, R"(process rank (?P<rank>\d{1,6}) with PID \d+ on node (?P<host>\S+) exited on signal (?P<signal>\d{1,2}))", "exited on signal"},
    {EventKind::exit, R"(MPI_ABORT was invoked on rank (?P<rank>\d{1,6}) |\*\*\* An error occurred in MPI_\w+)", "MPI_ABORT was|occurred in MPI_"},
    {EventKind::exit, R"(Job entrypoint command failed with exit code (?P<code>-?[1-9]\d{0,2}))", "entrypoint command failed"},
    {EventKind::exit, R"(Fatal Python error: (?P<signal>Segmentation|Bus|Illegal|Floating))", "Fatal Python error"},
    {EventKind::exit, R"((?:line \d+: +(?P<pid>\d{1,9}) |^)(?P<signal>Killed|Segmentation|Bus|Aborted|Illegal)(?: fault| error| instruction)?(?:$| +\(core|  ))",
     R"((?:\d |^)(?:Killed|Segmentation fault|Bus error|Aborted|Illegal instruction))"},
    {stop, R"(Received (?:Signals\.)?(?P<signal>\w+) death signal)", "death signal", true},
    {stop, R"((?:Main process r|R)eceived (?P<signal>SIGTERM|SIGINT)\b)", "eceived SIG"},

    // NCCL's debug.cc
    {nccl, NCCL_HOST R"(.*NCCL WARN (?P<text>(?:NET/|Net ?: |socket|ncclOsSocket|Bootstrap|Call to ibv|Cuda failure|Failed to CUDA|Error.*sh(?:ared me)?m).*))",
     "NCCL WARN"},
    {member, NCCL_HOST R"(NCCL INFO (?:ncclCommInitRank\w* )?comm \S+ rank (?P<rank>\d{1,6}) nranks (?P<value>\d{1,6}).*(?P<text>))", " nranks "},
    // NVIDIA's driver, and Linux's oom_kill.c
    {kernel, KERNEL_HOST R"((?P<text>NVRM: Xid \([^)]*\): (?P<value>\d{1,4}),(?: pid='?(?P<pid>\d{1,9}))?.*))", "NVRM: Xid"},
    {kernel, KERNEL_HOST R"((?P<text>(?:Memory cgroup o|O)ut of memory: Kill(?:ed)? process (?P<pid>\d{1,9}).*))", "ut of memory: Kill"},
    // TorchDynamo's convert_frame.py
    {compile_limit, R"(torch\._dynamo hit config\.\w*(?:recompile|cache_size)_limit)", "_dynamo hit config"},

    // torchrun and DeepSpeed's runner
    {launch, R"(Setting OMP_NUM_THREADS environment variable|runner\.py:\d+:main\] cmd = )", "Setting OMP_NUM_THREADS|:main\\] cmd = ", true},
    // Megatron, the Hugging Face Trainer, fairseq, torchtitan, Lightning and nanoGPT
    {resume, R"(successfully loaded checkpoint from .* at iteration +(?P<step>\d{1,15}))", "successfully loaded checkpoint"},
    {resume, R"(Continuing training from global step (?P<step>\d{1,15}))", "Continuing training from"},
    {resume, R"(Loaded checkpoint .* @ (?P<step>\d{1,15}) updates)", "Loaded checkpoint"},
    {resume, R"(Training starts at step (?P<next_step>\d{1,15}))", "Training starts at"},
    {start, R"(using world size: \d|Starting job: |distributed_backend=\w+$|\*\*\*\*\* Running training|tokens per iteration will be: \d)"},
    {finish, R"(\[after training is done\]|exiting program at iteration \d|`Trainer\.fit` stopped|done training in \d)"
             R"(|[Tt]raining (?:completed?|finished)(?:[.!]|$| in \d)|Finished [Tt]raining[.!]?$|Total training time: \d)"
             R"(|\{?['"]train_runtime['"].*train_steps_per_second|Process \d+ exits successfully)",
     "training is done|exiting program|Trainer.fit. stopped|done training|raining (?:complete|finished)|Finished [Tt]raining"
     "|Total training time|train_steps_per_second|exits successfully"},
    // mmengine has no closing words, and its estimate is for the whole run.
    {finish, R"(mmengine - INFO - \w+\(train\).* eta: 0:00:00 )", " eta: 0:00:00 "},
};
// clang-format on
#undef NCCL_HOST
#undef KERNEL_HOST

/// By its number, its name, or the first word of strsignal()'s text.
std::optional<int> signal_named(std::string_view name) {
  static const std::map<std::string_view, int> kSignals{
      {"SIGHUP", SIGHUP},   {"Hangup", SIGHUP},       {"SIGINT", SIGINT},   {"Interrupt", SIGINT},
      {"SIGILL", SIGILL},   {"Illegal", SIGILL},      {"SIGABRT", SIGABRT}, {"Aborted", SIGABRT},
      {"SIGBUS", SIGBUS},   {"Bus", SIGBUS},          {"SIGFPE", SIGFPE},   {"Floating", SIGFPE},
      {"SIGKILL", SIGKILL}, {"Killed", SIGKILL},      {"SIGTERM", SIGTERM}, {"Terminated", SIGTERM},
      {"SIGSEGV", SIGSEGV}, {"Segmentation", SIGSEGV}};
  const auto found = kSignals.find(name);
  return found != kSignals.end() ? found->second : parse_number<int>(name);
}

void take_group(std::string_view name, std::string_view text, EventLine& found) {
  LogEvent& event = found.event;
  if (name == "text") event.text = shortened(text);
  if (name == "host") event.host = text.substr(0, 255);
  if (name == "tasks") found.tasks = text;
  if (name == "rank") event.rank = parse_number<int>(text);
  if (name == "pid") event.pid = parse_number<std::int64_t>(text);
  if (name == "value") event.value = parse_number<int>(text);
  if (name == "step") event.step = parse_number<std::int64_t>(text);
  if (name == "next_step") event.step = parse_number<std::int64_t>(text).value_or(1) - 1;
  if (name == "signal") event.signal = signal_named(text);
  if (name == "code") set_exit_status(parse_number<int>(text).value_or(1), event);
}

struct Patterns {
  Patterns() {
    for (const Rule& rule : kRules) {
      each.push_back(std::make_unique<RE2>(rule.pattern, RE2::Latin1));
      signs.Add(rule.sign, nullptr);
    }
    signs.Compile();
  }

  std::vector<std::unique_ptr<RE2>> each;
  RE2::Set signs{RE2::Latin1, RE2::UNANCHORED};
};

}  // namespace

void set_exit_status(int code, LogEvent& event) {
  event.signal = code < 0 ? std::optional(-code) : std::nullopt;
  event.exit_code = code < 0 ? std::nullopt : std::optional(code);
}

std::string signs_of_event_lines() {
  std::string signs;
  for (const Rule& rule : kRules) signs.append(signs.empty() ? "" : "|").append(rule.sign);
  return signs;
}

std::optional<EventLine> event_in(const LogLine& line) {
  static const Patterns kPatterns;
  const re2::StringPiece whole(line.whole.data(), line.whole.size());
  std::vector<int> fitting;
  if (!kPatterns.signs.Match(whole, &fitting)) return std::nullopt;
  std::ranges::sort(fitting);
  for (const int index : fitting) {
    const RE2& pattern = *kPatterns.each[static_cast<std::size_t>(index)];
    std::vector<re2::StringPiece> groups(static_cast<std::size_t>(pattern.NumberOfCapturingGroups()) + 1);
    if (!pattern.Match(whole, 0, whole.size(), RE2::UNANCHORED, groups.data(),
                       static_cast<int>(groups.size())))
      continue;
    const Rule& rule = kRules[index];
    EventLine found{.event = {.order = line.number, .kind = rule.kind},
                    .is_of_a_launcher = rule.is_of_a_launcher};
    found.event.text =
        shortened(line.whole.substr(static_cast<std::size_t>(groups[0].data() - whole.data())));
    for (const auto& [name, place] : pattern.NamedCapturingGroups()) {
      const re2::StringPiece& group = groups[static_cast<std::size_t>(place)];
      if (group.data() != nullptr) take_group(name, {group.data(), group.size()}, found);
    }
    return found;
  }
  return std::nullopt;
}

}  // namespace ampscope::import
