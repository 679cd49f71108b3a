// The records about collectives and their groups.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "tracer/records/names.hpp"
#include "tracer/records/string_pool.hpp"
#include "tracer/records/times.hpp"

namespace ampscope {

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
template <>
inline constexpr auto kNames<CollectiveOp> =
    names("unknown", "allreduce", "allgather", "reducescatter", "alltoall", "broadcast", "reduce", "gather",
          "scatter", "send", "recv", "sendrecv", "barrier");

/// Who saw a collective. A later one is closer to the kernel and is trusted more.
enum class Witness {
  annotation,   ///< Our annotation header or the Python hook.
  host_op,      ///< A PyTorch profiler range such as nccl:all_reduce, with its recorded shapes.
  metadata,     ///< The PyTorch profiler's record_param_comms arguments.
  nccl_nvtx,    ///< NCCL's own NVTX range and payload.
  nccl_plugin,  ///< NCCL's profiler plugin.
};
template <>
inline constexpr auto kNames<Witness> =
    names("annotation", "host_op", "metadata", "nccl_nvtx", "nccl_plugin");

enum class Timing { host, kernel };
template <>
inline constexpr auto kNames<Timing> = names("host", "kernel");

/// What a collective moves.
enum class Purpose {
  gradients,
  parameters,   ///< Shards of the weights, being gathered.
  activations,  ///< Of tensor and context parallelism, in either pass.
  pipeline,
  experts,
  other,  ///< Such as norms, overflow flags and metrics.
};
template <>
inline constexpr auto kNames<Purpose> =
    names("gradients", "parameters", "activations", "pipeline", "experts", "other");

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

/// The collectives that a step called for one purpose.
struct CollectiveTotal {
  std::int64_t step = 0;
  std::optional<Purpose> purpose;
  std::int64_t count = 0;
  std::optional<std::int64_t> bytes;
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

}  // namespace ampscope
