// The records that every source yields and every analyzer reads. Each belongs to one process, and a
// source may send them in any order. Times are nanoseconds on that process's own clock.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>

#include "tracer/records/fingerprints.hpp"
#include "tracer/records/machine_sample.hpp"
#include "tracer/records/memory_records.hpp"
#include "tracer/records/names.hpp"
#include "tracer/records/network_records.hpp"
#include "tracer/records/stacks.hpp"
#include "tracer/records/string_pool.hpp"
#include "tracer/records/tensor_digest.hpp"

namespace ampscope {

using Nanoseconds = std::int64_t;
using ThreadId = std::int64_t;
/// Joins GPU work to the call that launched it, within a process. 0 is none.
using CorrelationId = std::int64_t;

enum class RankSource { annotation, metadata, environment, file_name, order };
enum class ProcessState { finished, running, abandoned };

/// What a source can show. The analyzers ask this, and never the name of its format.
struct Capabilities {
  bool times = true;     ///< When things happened. A log and a benchmark's output do not say.
  bool outcomes = true;  ///< Whether steps were applied, if it holds any. A benchmark trains nothing.
  /// Whether the process still ran, and until when. Other tools' captures just stop, on each rank elsewhere.
  bool liveness = false;
};

struct Process {
  std::string source;  ///< The file or spool that it came from.
  std::string format;  ///< "recording", or a name from tracer/import/formats.cpp.
  Capabilities shows;
  std::string host;  ///< Empty when unknown.
  std::optional<std::int64_t> pid;
  std::string command;
  std::optional<int> rank;
  RankSource rank_source = RankSource::order;
  std::optional<int> world_size;
  std::optional<int> device;              ///< The GPU that it says it trains on.
  Nanoseconds clock_offset = 0;           ///< Added to its times, gives Unix time where the source knows it.
  std::optional<Nanoseconds> last_alive;  ///< The last heartbeat of a recording.
  ProcessState state = ProcessState::finished;
  std::string database;     ///< The database that it was read back from, if any.
  std::int64_t serial = 0;  ///< Set by ProcessWriter, so that two sinks can name the same process.
};

enum class RangeKind {
  annotation,  ///< NVTX, or record_function in PyTorch.
  operation,   ///< A framework operator, such as aten::mm.
  python,      ///< A Python stack frame.
};

/// A span of time on a host thread. Our own steps and phases are ranges in the domain "ampscope".
struct Range {
  Nanoseconds start = 0;
  Nanoseconds end = 0;
  ThreadId thread = 0;
  StringId name = kNoString;
  StringId domain = kNoString;
  RangeKind kind = RangeKind::annotation;
  bool open = false;  ///< It never ended; `end` is the last time that the process was seen.
  /// An NVTX payload; a step's number; a replay's attempt; a module's likeness; an operator's FLOPs.
  std::optional<double> value;
  /// Autograd's number, which an operator shares with the node of the backward pass that it made.
  std::optional<std::int64_t> sequence;
  /// The analyzers made it from a ModelCall or an Operator, and make it anew each time that those are read.
  bool derived = false;
};

struct Mark {
  Nanoseconds time = 0;
  ThreadId thread = 0;
  StringId name = kNoString;
  StringId domain = kNoString;
  std::optional<double> value;
};

/// A call into the GPU's runtime or driver.
struct ApiCall {
  Nanoseconds start = 0;
  Nanoseconds end = 0;
  ThreadId thread = 0;
  StringId name = kNoString;
  CorrelationId correlation = 0;
};

/// A kernel, or a graph that was traced as a whole.
struct Kernel {
  Nanoseconds start = 0;
  Nanoseconds end = 0;
  std::int32_t device = 0;
  std::int64_t stream = 0;
  StringId name = kNoString;  ///< Demangled.
  CorrelationId correlation = 0;
  std::optional<std::int64_t> graph;
  std::optional<std::int64_t> blocks;  ///< The product of the grid's dimensions.
};

enum class CopyKind { host_to_device, device_to_host, device_to_device, peer_to_peer, memset, other };

struct Copy {
  Nanoseconds start = 0;
  Nanoseconds end = 0;
  std::int32_t device = 0;
  std::int64_t stream = 0;
  CopyKind kind = CopyKind::other;
  std::optional<std::int64_t> bytes;
  CorrelationId correlation = 0;
};

enum class CollectiveOp {
  unknown,
  allreduce,
  allgather,
  reducescatter,
  alltoall,
  broadcast,
  reduce,
  gather,
  scatter,
  send,
  recv,
  sendrecv,
  barrier,
};

/// Who saw a collective. A later one is closer to the kernel and is trusted more.
enum class Witness {
  annotation,   ///< Our annotation header or the Python hook.
  host_op,      ///< A PyTorch profiler range such as nccl:all_reduce, with its recorded shapes.
  metadata,     ///< The PyTorch profiler's record_param_comms arguments.
  nccl_nvtx,    ///< NCCL's own NVTX range and payload.
  nccl_plugin,  ///< NCCL's profiler plugin.
};

enum class Timing { host, kernel };

/// What a collective moves.
enum class Purpose {
  gradients,
  parameters,   ///< Shards of the weights, being gathered.
  activations,  ///< Of tensor and context parallelism, in either pass.
  pipeline,
  experts,
  other,  ///< Such as norms, overflow flags and metrics.
};

/// One sighting of a collective. The analyzers merge the sightings of one collective into one.
///
/// With host timing, the span is the collective's duration. With kernel timing it finds the kernel:
/// the one with this `correlation` if that is set; else those that `thread` launched inside the span;
/// or, for an empty span, the last communication kernel that `thread` launched before it.
/// Collectives that share a kernel each have a span that holds its launch.
struct CollectiveCall {
  Nanoseconds start = 0;
  Nanoseconds end = 0;
  ThreadId thread = 0;
  Witness witness = Witness::annotation;
  Timing timing = Timing::kernel;
  bool open = false;
  CorrelationId correlation = 0;
  CollectiveOp op = CollectiveOp::unknown;
  /// Of the whole array, as nccl-tests counts: an allgather's output, a reducescatter's input.
  std::optional<std::int64_t> bytes;
  StringId dtype = kNoString;            ///< As canonical_dtype() spells it.
  StringId group = kNoString;            ///< The same on the group's ranks, and on no other group.
  std::optional<std::int64_t> sequence;  ///< Group, op and sequence name one collective across ranks.
  std::optional<int> ranks;
  std::optional<int> bucket;
  StringId algorithm = kNoString;
  StringId protocol = kNoString;
  std::optional<int> peer;         ///< The other end of a send or a receive, as a rank within the group.
  std::optional<Purpose> purpose;  ///< Only where the framework's own marks say it.
  StringId unit = kNoString;       ///< The module of FSDP's unit. The outermost is "(root)".
};

/// A process group that the process belongs to.
struct Group {
  std::string name;         ///< As its collectives give it.
  std::string description;  ///< The job's own word for it, such as "mesh_tp". May be empty.
  std::string members;      ///< As RankList::text() writes them. Empty when unknown.
};

enum class Outcome { applied, skipped, replayed, unknown };

/// How an attempt to update the weights ended.
struct Update {
  std::int64_t order = 0;  ///< Rises through the process: a time, or a line number in a log.
  std::optional<std::int64_t> step;
  int attempt = 0;
  int scaler = 0;
  Outcome outcome = Outcome::unknown;
  StringId loss_name =
      kNoString;  ///< The framework's name for the loss, or that of the model which it trains.
  /// A log line may stand for several steps with this outcome, somewhere up to and including `step`.
  std::int64_t count = 1;
  std::optional<double> scale;
  std::optional<double> next_scale;
  std::optional<double> loss;
  std::optional<bool> weights_changed;  ///< Of a sample of the weights, on a sampled step.
  StringId skipped_by = kNoString;      ///< The optimizers that skipped, with commas between.
  std::optional<double> gradient_norm;  ///< Unscaled, and before clipping.
  std::optional<bool> clipped;
  /// The gradients are sharded, and the whole norm is the root of the sum of all ranks' squares.
  bool norm_is_part = false;
  /// The job's loss is a mean over ranks with these weights, such as each rank's count of tokens.
  int loss_weight = 1;
  std::optional<std::int64_t> call;     ///< The `serial` of the UpdateCall whose values these are.
  std::optional<double> learning_rate;  ///< The highest among its optimizers' groups.
  /// On a sampled step: every backward pass since the update before began with gradients in place.
  std::optional<bool> gradients_kept;
};

/// The loop ran optimizers, or cleared gradients that none had used. Steps are cut from these.
struct UpdateCall {
  Nanoseconds time = 0;
  std::int64_t serial = 0;
  StringId optimizers = kNoString;  ///< Their numbers in the process, with commas between.
  bool discarded = false;
  bool hidden_scaler = false;  ///< The job computes in fp16, and no scaler that the hook knows was at work.
};

/// A call of a model or a compiled function that was inside no other.
struct ModelCall {
  Nanoseconds start = 0;
  Nanoseconds end = 0;
  ThreadId thread = 0;
  bool open = false;
  StringId model = kNoString;
  bool gradients = false;
  bool eval_mode = false;
  bool has_weights = false;
  bool in_phase = false;  ///< A phase covers it. Otherwise it may be a forward pass or an evaluation.
  /// Of its batch, if it was the one that got the step's batch.
  std::optional<std::int64_t> samples;
  std::optional<std::int64_t> elements;
  std::optional<std::int64_t> length;  ///< Of each sequence, if the elements are tokens.
};

enum class OperatorPass {
  input,  ///< No operator, but a batch of the counted step. Its name is "tokens" or "batch".
  forward,
  inference,   ///< In a model's call without gradients, which no phase covers.
  recomputed,  ///< A forward operator that a checkpoint runs again in the backward pass.
  backward,
};

/// An operator with the shapes of its arguments: one call in a profiler's trace, or all equal calls of the
/// step that the hook counted.
struct Operator {
  StringId name = kNoString;
  OperatorPass pass = OperatorPass::forward;
  StringId shapes = kNoString;  ///< "8x16|16x32|", with nothing for an argument that is no tensor.
  StringId values = kNoString;  ///< Likewise of the other arguments, as in "|||[2, 2]|False".
  /// Of the hook's count: its number there, and that of the operator which called it.
  std::optional<std::int64_t> index;
  std::optional<std::int64_t> within;
  std::int64_t count = 1;
  /// Of one call in a trace.
  Nanoseconds start = 0;
  Nanoseconds end = 0;
  ThreadId thread = 0;
  std::optional<std::int64_t> sequence;
};

/// A learning-rate scheduler advanced after this update.
struct SchedulerTick {
  std::int64_t step = 0;
  int scaler = 0;
};

/// The process found a non-finite gradient.
struct Overflow {
  Nanoseconds time = 0;
  std::int64_t step = 0;
  int attempt = 0;
  int scaler = 0;
};

enum class Pass { forward, backward };
enum class NonFinite { inf, nan };

/// Where the process itself first made a non-finite value in an attempt, before any allreduce.
struct Origin {
  std::int64_t step = 0;
  int attempt = 0;
  int scaler = 0;
  std::string module;
  Pass pass = Pass::forward;
  NonFinite value = NonFinite::inf;
  std::string dtype;
  std::string op;         ///< The backward function, if it is known.
  bool compiled = false;  ///< `module` is a compiled region, and was seen only from outside.
  int micro_batch = 0;
  std::int64_t position = 0;    ///< Rises through an attempt, in the same way on each rank.
  std::optional<bool> curable;  ///< Whether the batch was finite without scaling, if that was tried.
};

/// The largest magnitude in a module just before an origin. The nearest has distance 1.
struct Magnitude {
  std::int64_t step = 0;
  int attempt = 0;
  int scaler = 0;
  int distance = 1;
  std::string module;
  double largest = 0;
};

/// A layer on a sampled step. The counts are of its output's gradient. Gradients are as scaled.
struct LayerSample {
  std::int64_t step = 0;
  std::string module;
  std::optional<double> activation;  ///< The largest magnitudes.
  std::optional<double> gradient;
  std::int64_t elements = 0;
  std::int64_t zeros = 0;
  /// Not zero, and below the smallest normal number of `dtype`, or of fp16 if that is empty.
  std::int64_t subnormal = 0;
  std::string dtype;  ///< Of its output.
};

/// A histogram of a layer's output, or of that output's gradient as scaled, on a sampled step.
struct ExponentCounts {
  std::int64_t step = 0;
  std::string module;
  Pass pass = Pass::forward;
  double largest = 0;
  std::int64_t zeros = 0;
  int first_bin = 0;   ///< docs/reference/annotations.md defines the bins.
  std::string counts;  ///< From that bin on, with commas between.
};

/// What an update did to a sample of one weight's elements.
struct WeightSample {
  std::int64_t step = 0;
  int scaler = 0;
  std::string name;
  std::string dtype;
  std::int64_t elements = 0;  ///< That this process holds.
  std::int64_t sampled = 0;
  std::int64_t due = 0;        ///< Of those, the ones that had a gradient and a learning rate.
  std::int64_t unchanged = 0;  ///< Of those that were due.
  bool compensated = false;    ///< The optimizer rounds stochastically, or keeps what rounding drops.
};

/// The process wrote a step's inputs to this file.
struct SavedBatch {
  std::int64_t step = 0;
  std::string path;
};

/// A parameter's gradient became ready, on a sampled step.
struct Gradient {
  /// The step and index of a gradient from a profiler's trace, whose `bytes` are in its own type.
  static constexpr int kUnknown = -1;

  Nanoseconds time = 0;
  std::int64_t step = 0;
  int index = 0;           ///< The parameter's position in the model.
  std::int64_t bytes = 0;  ///< In the type that is communicated.
  StringId name = kNoString;
  std::optional<std::int64_t> elements;
  StringId dtype = kNoString;  ///< Its own, which the type that is communicated may differ from.
};

/// What a step worked on, and with how much memory. Several records of one step each give a part.
struct Usage {
  std::int64_t step = 0;
  std::optional<std::int64_t> samples;
  std::optional<std::int64_t> tokens;    ///< Padding included.
  std::optional<std::int64_t> elements;  ///< Of the model's first input, whatever its type.
  std::optional<double> padding;         ///< Its share of the tokens.
  std::optional<double> flops;
  std::optional<std::int64_t> peak_memory;  ///< In bytes: of the GPU's tensors, or of a process on a CPU.
  std::optional<std::int64_t> held_memory;  ///< At the step's end.
  std::optional<std::int64_t> allocator_retries;
  bool sampled = false;  ///< It was looked into more closely, which took time.
  /// The part of that time which the hook measured, with the garbage collections that it set off.
  std::optional<Nanoseconds> sampling_time;
};

/// torch.compile met a function again, and a guard of every version that it had compiled failed.
struct Recompile {
  std::int64_t step = 0;
  Nanoseconds duration = 0;
  std::string frames;      ///< The function, as in a Stack.
  std::string guard;       ///< In PyTorch's words.
  bool hit_limit = false;  ///< It did not compile the function again, and never will.
};

/// A step's time and phases as totals, for the steps that have no kernels or ranges to show them.
struct StepTimes {
  std::int64_t step = 0;
  /// Between the device's events at the ends of two steps. With none, the phases are the host's.
  std::optional<Nanoseconds> duration;
  std::optional<Nanoseconds> seen;  ///< When the host found that the device had ended the step.
  /// Each holds the waits for other ranks that fall in it.
  std::optional<Nanoseconds> data;
  std::optional<Nanoseconds> forward;
  std::optional<Nanoseconds> backward;
  std::optional<Nanoseconds> optimizer;
};

/// The collectives that a step called for one purpose.
struct CollectiveTotal {
  std::int64_t step = 0;
  std::optional<Purpose> purpose;
  std::int64_t count = 0;
  std::optional<std::int64_t> bytes;
};

/// A digest of the weights after a step, which data-parallel ranks should share.
struct Checksum {
  std::int64_t step = 0;
  std::string value;
  std::optional<bool> agrees;  ///< Set when the job itself compared the ranks.
};

/// A measurement that a benchmark such as nccl-tests printed.
struct BandwidthSample {
  CollectiveOp op = CollectiveOp::unknown;
  std::int64_t bytes = 0;
  std::optional<int> ranks;
  Nanoseconds transfer = 0;
  StringId dtype = kNoString;
  bool in_place = false;
};

enum class SettingScope { config, environment };

struct Setting {
  SettingScope scope = SettingScope::config;
  std::string key;
  std::string value;
};

struct Device {
  std::int32_t device = 0;
  std::string name;
  std::string uuid;
};

struct ThreadName {
  ThreadId thread = 0;
  std::string name;
};

/// The records are those of some steps only. This says where the first of them begins, which the step before
/// would have shown.
struct Excerpt {
  std::int64_t first_step = 0;
  Nanoseconds host_start = 0;
  std::optional<Nanoseconds> gpu_start;
};

/// How a process ended. Several records each give a part.
struct Ending {
  std::optional<Nanoseconds> time;
  std::optional<int> exit_code;
  std::optional<int> signal;
  std::string exception;  ///< "ValueError: message"
  /// How many processes of the job's control group the kernel killed for lack of memory, while the job ran.
  std::optional<std::int64_t> memory_kills;

  bool is_failure(ProcessState state) const {
    if (!exception.empty() || signal) return true;
    return exit_code ? exit_code != 0 : state == ProcessState::abandoned;
  }
};

/// A collective that had not completed when its process wrote a dump, or when its watchdog gave up.
struct PendingCollective {
  std::int64_t order = 0;  ///< Rises with the time of the call.
  std::string group;
  CollectiveOp op = CollectiveOp::unknown;
  std::optional<std::int64_t> sequence;  ///< Counts the group's collectives of every kind.
  std::optional<int> peer;               ///< As a rank within the group.
  std::optional<std::int64_t> elements;  ///< Of its input.
  std::optional<std::int64_t> bytes;
  std::string dtype;
  std::optional<Nanoseconds> waited;
  /// The source does not say whether it completed, only that it was the last one called.
  bool is_presumed = false;
};

/// How far a process had come in a group, by the sequence numbers of PendingCollective.
struct GroupProgress {
  std::string group;                     ///< Empty if the source has only the process's own number for it.
  std::optional<std::int64_t> local_id;  ///< That number.
  std::optional<std::int64_t> called;
  std::optional<std::int64_t> completed;
};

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

/// A loss, repair or guess. Those with one id are added up, and the first message stands for them.
struct QualityNote {
  std::string id;
  std::int64_t count = 1;
  std::string message;
};

using Record =
    std::variant<Range, Mark, ApiCall, Kernel, Copy, CollectiveCall, Update, Overflow, Gradient, Checksum,
                 StepTimes, CollectiveTotal, BandwidthSample, Setting, Device, ThreadName, QualityNote,
                 SchedulerTick, Origin, Magnitude, LayerSample, Group, Excerpt, Usage, ExponentCounts,
                 WeightSample, SavedBatch, Recompile, Ending, Stack, PendingCollective, GroupProgress,
                 LoggedSteps, LoggedFailure, UpdateCall, ModelCall, Operator, LogEvent, Parameter,
                 WeightDigests, StepDigest, SampleDigests, Epoch, TrainingState, TensorDigest, MemoryTrace,
                 MemoryPoint, MemoryHolder, FailedAllocation, HostMemory, NcclFact, NcclEdges, LinkSample,
                 MachineSample, StackSample>;

// These spellings are public: they appear in the database and in JSON.
template <>
inline constexpr auto kNames<RankSource> =
    names("annotation", "metadata", "environment", "file_name", "order");
template <>
inline constexpr auto kNames<ProcessState> = names("finished", "running", "abandoned");
template <>
inline constexpr auto kNames<RangeKind> = names("annotation", "operation", "python");
template <>
inline constexpr auto kNames<CopyKind> =
    names("host_to_device", "device_to_host", "device_to_device", "peer_to_peer", "memset", "other");
template <>
inline constexpr auto kNames<CollectiveOp> =
    names("unknown", "allreduce", "allgather", "reducescatter", "alltoall", "broadcast", "reduce", "gather",
          "scatter", "send", "recv", "sendrecv", "barrier");
template <>
inline constexpr auto kNames<Witness> =
    names("annotation", "host_op", "metadata", "nccl_nvtx", "nccl_plugin");
template <>
inline constexpr auto kNames<Timing> = names("host", "kernel");
template <>
inline constexpr auto kNames<Purpose> =
    names("gradients", "parameters", "activations", "pipeline", "experts", "other");
template <>
inline constexpr auto kNames<Outcome> = names("applied", "skipped", "replayed", "unknown");
template <>
inline constexpr auto kNames<Pass> = names("forward", "backward");
template <>
inline constexpr auto kNames<OperatorPass> = names("input", "forward", "inference", "recomputed", "backward");
template <>
inline constexpr auto kNames<NonFinite> = names("inf", "nan");
template <>
inline constexpr auto kNames<FailureKind> =
    names("not_finite", "lowest_scale", "wrong_values", "died", "unfinished", "ran_alone");
template <>
inline constexpr auto kNames<EventKind> =
    names("launch", "start", "resume", "progress", "evaluation", "finish", "exception", "crash", "gave_up",
          "timeout", "exit", "stop", "scheduler", "nccl", "kernel", "member", "compile_limit", "end");
template <>
inline constexpr auto kNames<SettingScope> = names("config", "environment");

}  // namespace ampscope
