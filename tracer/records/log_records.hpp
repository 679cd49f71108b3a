// The records that only logs give.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "tracer/records/collective_records.hpp"
#include "tracer/records/names.hpp"
#include "tracer/records/times.hpp"

namespace ampscope {

/// The means that a log's line gives of `count` steps, up to and including `step`.
struct LoggedSteps {
  std::int64_t order = 0;  ///< The line's number.
  std::int64_t step = 0;
  std::int64_t count = 1;
  Nanoseconds step_time = 0;
  std::optional<std::int64_t> samples;  ///< These two are of the whole job.
  std::optional<std::int64_t> tokens;
  std::optional<double> flops;  ///< These two are of one device.
  std::optional<std::int64_t> peak_memory;
  /// Pauses within these steps, which `step_time` includes. One that the log names without a length has 0.
  std::optional<Nanoseconds> checkpoint;
  std::optional<Nanoseconds> evaluation;
  std::optional<Nanoseconds> compilation;
  std::optional<std::int64_t> allocator_retries;
  std::optional<Nanoseconds> data_time;  ///< What a step waited for its batch.
};

enum class EventKind {
  launch,         ///< A launcher began, so what came before is the batch script's own output.
  start,          ///< The training program began.
  resume,         ///< It loaded the checkpoint of `step`.
  progress,       ///< It logged `step`. Only the step lines next to other events are events.
  evaluation,     ///< The log's last, with its loss as `value`.
  finish,         ///< Training reached its end.
  exception,      ///< A traceback, which the program may have caught.
  crash,          ///< An error that is known to have ended its process.
  gave_up,        ///< The job ended itself over a NaN or its loss scale.
  timeout,        ///< A collective timed out.
  exit,           ///< A launcher or a shell says that a process failed.
  stop,           ///< A process got `signal` from outside.
  scheduler,      ///< Slurm's or Kubernetes' verdict.
  nccl,           ///< A warning of NCCL's about the network or a resource.
  kernel,         ///< An Xid, with its number as `value`, or the kernel's OOM killer.
  member,         ///< Ties a rank, a host and a process id together.
  compile_limit,  ///< torch.compile gave up on the function in `frames`. `chain` is the guard that failed.
  end,            ///< The log's last line.
};
template <>
inline constexpr auto kNames<EventKind> =
    names("launch", "start", "resume", "progress", "evaluation", "finish", "exception", "crash", "gave_up",
          "timeout", "exit", "stop", "scheduler", "nccl", "kernel", "member", "compile_limit", "end");

/// Something that a log says has happened.
struct LogEvent {
  /// A time whose line names no year is in this one.
  static constexpr int kNoYear = 1972;

  std::int64_t order = 0;  ///< The line's number.
  EventKind kind = EventKind::end;
  std::optional<Nanoseconds> time;  ///< Since 1970 by the log's own clock, whose zone is unknown.
  std::optional<std::int64_t> step;
  std::optional<int> rank;
  std::string host;
  std::optional<std::int64_t> pid;
  std::optional<int> exit_code;
  std::optional<int> signal;
  std::optional<double> value;  ///< Of `progress`: the steps that were left in the epoch.
  std::int64_t count = 1;       ///< Of `progress`: the step lines since the last such event.
  std::string text;             ///< The line without its prefix, and the lines that complete it.
  std::string chain;            ///< The exceptions that led to this one, a line each, the first first.
  std::string frames;           ///< As in a Stack.
};

/// The first two end a training job. The rest are a benchmark's.
enum class FailureKind { not_finite, lowest_scale, wrong_values, died, unfinished, ran_alone };
template <>
inline constexpr auto kNames<FailureKind> =
    names("not_finite", "lowest_scale", "wrong_values", "died", "unfinished", "ran_alone");

/// A log says that its job, or one run of its benchmark, failed.
struct LoggedFailure {
  std::int64_t order = 0;
  FailureKind kind = FailureKind::not_finite;
  std::optional<std::int64_t> step;
  std::optional<int> rank;  ///< Where the value arose.
  CollectiveOp op = CollectiveOp::unknown;
  std::int64_t count = 1;             ///< Of sizes with wrong values, or of processes that ran alone.
  std::optional<std::int64_t> bytes;  ///< The first size that was wrong, or the last that was measured.
  std::string text;                   ///< The error, in the program's words.
};

}  // namespace ampscope
