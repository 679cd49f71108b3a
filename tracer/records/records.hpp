// The records that every source yields and every analyzer reads. Each belongs to one process, and a
// source may send them in any order. Times are nanoseconds on that process's own clock.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>

#include "tracer/records/collective_records.hpp"
#include "tracer/records/fingerprints.hpp"
#include "tracer/records/log_records.hpp"
#include "tracer/records/machine_sample.hpp"
#include "tracer/records/memory_records.hpp"
#include "tracer/records/names.hpp"
#include "tracer/records/network_records.hpp"
#include "tracer/records/numerics_records.hpp"
#include "tracer/records/stacks.hpp"
#include "tracer/records/step_records.hpp"
#include "tracer/records/string_pool.hpp"
#include "tracer/records/tensor_digest.hpp"
#include "tracer/records/timeline_records.hpp"
#include "tracer/records/times.hpp"

namespace ampscope {

enum class RankSource { annotation, metadata, environment, file_name, order };
enum class ProcessState { finished, running, abandoned };
template <>
inline constexpr auto kNames<RankSource> =
    names("annotation", "metadata", "environment", "file_name", "order");
template <>
inline constexpr auto kNames<ProcessState> = names("finished", "running", "abandoned");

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

enum class SettingScope { config, environment };
template <>
inline constexpr auto kNames<SettingScope> = names("config", "environment");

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

}  // namespace ampscope
