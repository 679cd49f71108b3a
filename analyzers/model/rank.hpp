// One rank, reduced to what outlives the reading of its sources: its steps, collectives and totals.
#pragma once

#include <array>
#include <map>
#include <numeric>
#include <optional>
#include <string>
#include <vector>

#include "analyzers/model/code_profile.hpp"
#include "analyzers/model/collective.hpp"
#include "analyzers/model/fingerprints.hpp"
#include "analyzers/model/job_settings.hpp"
#include "analyzers/model/memory_history.hpp"
#include "analyzers/model/network_history.hpp"
#include "analyzers/model/step_work.hpp"

namespace ampscope {

/// Compute, exposed comm, exposed copies and idle add up to the time that they split.
struct Split {
  Nanoseconds compute = 0;
  Nanoseconds exposed_comm = 0;
  Nanoseconds exposed_copy = 0;
  Nanoseconds idle = 0;
  Nanoseconds overlapped = 0;  ///< The part of `compute` that hides comm.

  Nanoseconds comm() const { return exposed_comm + overlapped; }
  Nanoseconds duration() const { return compute + exposed_comm + exposed_copy + idle; }
  Split& operator+=(const Split& more);
};

enum class Phase { data, forward, backward, optimizer, outside };
template <>
inline constexpr auto kNames<Phase> = names("data", "forward", "backward", "optimizer", "outside");
inline constexpr std::size_t kPhaseCount = kNames<Phase>.size();

/// What keeps a process from training for a while. Where several nest, the first of these counts.
enum class Pause { checkpoint, evaluation, rollouts, compilation, garbage_collection, allocator };
template <>
inline constexpr auto kNames<Pause> =
    names("checkpoint", "evaluation", "rollouts", "compilation", "garbage_collection", "allocator");
inline constexpr std::array kPauses{Pause::checkpoint,  Pause::evaluation,         Pause::rollouts,
                                    Pause::compilation, Pause::garbage_collection, Pause::allocator};
inline constexpr std::size_t kPauseCount = kPauses.size();
/// The job means to make these. They launch work of their own, which belongs to no phase.
inline constexpr std::array kPlannedPauses{Pause::checkpoint, Pause::evaluation, Pause::rollouts};
constexpr bool is_planned(Pause pause) { return pause <= Pause::rollouts; }

enum class IdleCause { input, synchronisation, launch_bound, other, allocator, pauses };
template <>
inline constexpr auto kNames<IdleCause> =
    names("input", "synchronisation", "launch_bound", "other", "allocator", "pauses");

/// A time for each enumerator.
template <typename Enum>
struct TimeBy {
  std::array<Nanoseconds, kNames<Enum>.size()> times{};

  Nanoseconds& operator[](Enum key) { return times[static_cast<std::size_t>(key)]; }
  Nanoseconds operator[](Enum key) const { return times[static_cast<std::size_t>(key)]; }
  Nanoseconds total() const { return std::accumulate(times.begin(), times.end(), Nanoseconds{0}); }
  /// The first of those with the most time.
  Enum longest() const { return static_cast<Enum>(std::ranges::max_element(times) - times.begin()); }
};

/// What a step's end rests on.
enum class StepClock : std::uint8_t {
  own,   ///< The device that does the work: a GPU's kernels or events, or a CPU's ranges.
  host,  ///< Only the host of a GPU, which may run ahead of it.
  mean,  ///< The same, where the host is seen to run ahead, so that the step has the mean of its neighbours.
};
template <>
inline constexpr auto kNames<StepClock> = names("own", "host", "mean");

struct Step {
  std::int64_t number = 0;
  Interval time;           ///< Steps tile time. On a GPU, a step ends with the last work that it launched.
  Interval host;           ///< The same tiling on the host: work launched in here belongs to the step.
  bool cut_short = false;  ///< The profiler stopped before it had recorded the whole step.
  bool warm_up = false;
  bool steady = false;     ///< Neither of those nor sampled by the hook, so statistics count it.
  bool has_detail = true;  ///< It lies in a window. The others have only a summary.
  StepClock clock = StepClock::own;
  Outcome outcome = Outcome::unknown;
  int replays = 0;
  Nanoseconds replay_time = 0;
  std::optional<double> loss_scale;
  std::optional<double> loss;
  std::optional<double> learning_rate;
  /// The rank's own time, which is all but exposed comm, by the phase that caused it. In a step with no
  /// split, each phase also holds its waits for other ranks.
  TimeBy<Phase> phases;

  /// Whether statistics of kernels and collectives count it.
  bool is_steady_detail() const { return steady && has_detail; }
};

struct Lane {
  std::optional<int> device;  ///< Nothing on a CPU.
  std::string device_name;
  std::int64_t kernels = 0;
  Split total;  ///< From its first activity to its last, but for where capture was off.
  Nanoseconds copy = 0;
  std::vector<std::optional<Split>> steps;  ///< Beside Rank::steps. Nothing where capture was off.
  std::vector<TimeBy<IdleCause>> idle;      ///< Beside Rank::steps, on a GPU whose launches were recorded.
  /// How much longer the same kernels ran beside communication, and the overlapped time that shows it.
  std::optional<double> overlap_slowdown;
  Nanoseconds overlap_slowdown_basis = 0;
};

const Lane* main_lane_of(const std::vector<Lane>& lanes);

/// What to take from a rank's own clock to get the first rank's.
struct ClockFit {
  Nanoseconds at = 0;  ///< The time, on the rank's own clock, at which `offset` holds.
  Nanoseconds offset = 0;
  double drift = 0;
  std::optional<Nanoseconds> uncertainty;  ///< Nothing when no collective links the two clocks.
  std::int64_t samples = 0;

  Nanoseconds aligned(Nanoseconds time) const {
    return time - offset - static_cast<Nanoseconds>(drift * static_cast<double>(time - at));
  }
};

struct OpenRange {
  std::string name;
  std::optional<std::int64_t> step;  ///< Its number, if the range is a step.
  std::optional<Phase> phase;
  ThreadId thread = 0;
  Interval time;
};

enum class Activity { compute, comm, copy, phase };
template <>
inline constexpr auto kNames<Activity> = names("compute", "comm", "copy", "phase");

/// Part of the timeline of a chosen step.
struct Segment {
  std::int64_t step = 0;
  Activity activity = Activity::compute;
  Interval time;
  std::string name;
};

enum class StepSource {
  none,
  annotations,
  profiler_steps,
  step_range,
  scaler_updates,
  optimizer_ranges,
  log
};
template <>
inline constexpr auto kNames<StepSource> =
    names("none", "annotations", "profiler_steps", "step_range", "scaler_updates", "optimizer_ranges", "log");

/// A parameter's gradient became ready, on a sampled step.
struct GradientMark {
  Nanoseconds time = 0;  ///< On a GPU, when the work that was launched before it had ended.
  std::int64_t step = 0;
  /// The parameter's position in the model. A profiler's trace does not show it.
  std::optional<int> parameter;
  /// Without one: how many more marks its step has, which is the same however many micro-batches came before.
  int place_from_last = 0;
  std::int64_t bytes = 0;  ///< As they were sent; without a `parameter`, in the gradient's own type.
  std::optional<std::int64_t> elements;
  StringId dtype = kNoString;
};

/// What a job says of the range and the health of its numbers.
struct NumericRecords {
  std::vector<Overflow> overflows;
  std::vector<Origin> origins;
  std::vector<Magnitude> magnitudes;
  std::vector<LayerSample> layers;
  std::vector<ExponentCounts> exponents;
  std::vector<WeightSample> weights;
  std::vector<SavedBatch> saved_batches;
  std::vector<SchedulerTick> scheduler_ticks;
  std::vector<Checksum> checksums;
  Fingerprints fingerprints;
  std::vector<TensorDigest> tensors;
};

/// What says where a process stood when it stopped, and why it did.
struct StopRecords {
  Ending ending;
  std::optional<Stack> stack;              ///< That of its failure, or else the last.
  std::vector<PendingCollective> pending;  ///< In order.
  std::vector<GroupProgress> progress;

  bool shows_queues() const { return !pending.empty() || !progress.empty(); }
};

struct PauseTimes {
  std::vector<TimeBy<Pause>> steps;  ///< Beside Rank::steps, or empty if there are no pauses.
  TimeBy<Pause> after_steps;

  TimeBy<Pause> in_step(std::size_t step) const { return steps.empty() ? TimeBy<Pause>() : steps[step]; }
};

/// What names the parts of a model, the best last.
enum class ModuleSource { none, ranges, python_frames, hook };
template <>
inline constexpr auto kNames<ModuleSource> = names("none", "ranges", "python_frames", "hook");

/// Between the names in a module's path.
inline std::string_view separator_of(ModuleSource source) {
  return source == ModuleSource::ranges ? " > " : ".";
}

/// Stands for the compute of the passes that lies in no module, such as the loss.
inline constexpr std::string_view kNoModule = "(no module)";

/// Means a step, with the modules inside it.
struct ModuleTime {
  StringId path = kNoString;  ///< These ids are in Run::strings.
  StringId parent = kNoString;
  StringId name = kNoString;
  Nanoseconds forward = 0;
  Nanoseconds backward = 0;
  Nanoseconds typical = 0;  ///< Both passes, in the median step.
  /// Equal for modules of one class, with weights and inputs of the same shapes.
  std::optional<std::int64_t> likeness;
};

/// The collectives of all a rank's steps that have one purpose, or none that is known.
struct CollectiveSum {
  std::int64_t count = 0;
  std::optional<std::int64_t> bytes = 0;

  void add(std::int64_t more_count, std::optional<std::int64_t> more_bytes);
};
using CollectiveSums = std::map<std::optional<Purpose>, CollectiveSum>;

/// A source that has no times: a training log, a dump, or a benchmark's output.
struct Log {
  Process process;
  std::vector<Update> updates;  ///< In order.
  std::vector<BandwidthSample> samples;
  StopRecords stop;
  std::vector<LoggedSteps> timed_steps;
  std::vector<LoggedFailure> failures;
  std::vector<LogEvent> events;  ///< In order.
  MemoryHistory memory;          ///< Of a snapshot.
  NetworkHistory network;
};

struct Rank {
  RankNumber number;
  /// Its source with times, which all below comes from. Nothing if the rank has only logs.
  /// In a run of logs alone, the first rank has the `steps` and the `usage` of the whole job.
  std::optional<Process> traced;
  std::vector<Log> logs;
  SettingTexts config;
  SettingTexts environment;

  std::optional<Interval> span;   ///< From its first record to its last.
  Nanoseconds last_progress = 0;  ///< When it last began or ended anything.
  bool has_gaps = false;          ///< For some of that time, GPU work and ranges were not recorded.
  bool begins_midway = false;     ///< Its first steps lie outside --steps or --last.
  /// It has not ended, and its kernels are being recorded: one with no record has not ended either.
  bool awaits_kernels = false;
  bool has_phases = false;
  StepSource step_source = StepSource::none;
  std::vector<Step> steps;
  std::vector<Lane> lanes;
  PauseTimes pauses;
  std::vector<Recompile> recompiles;  ///< By step.
  std::vector<Usage> usage;           ///< Beside `steps`, or empty.
  MemoryHistory memory;
  NetworkHistory network;
  std::vector<MachineSample> machine;  ///< By time.
  ModuleSource module_source = ModuleSource::none;
  std::vector<ModuleTime> modules;  ///< A parent comes before its children.
  std::vector<ModuleTime> regions;  ///< The graphs of torch.compile, which are no tree.
  Collectives collectives;          ///< Those of the windows, and the last ones.
  CollectiveSums collective_sums;
  std::vector<Update> updates;  ///< In order.
  NumericRecords numerics;
  std::vector<GradientMark> gradients;
  std::vector<OpenRange> open_ranges;
  StopRecords stop;
  std::vector<Segment> timeline;
  WorkSample work;
  CodeProfile code;
  ClockFit clock;

  const Step& operator[](StepIndex step) const { return steps[step.get()]; }
  const Step* find_step(std::int64_t step_number) const;
  /// The lane with the most compute, which stands for the rank in its steps.
  const Lane* main_lane() const { return main_lane_of(lanes); }
  std::optional<Split> split_of(std::size_t step) const;
  Usage usage_in(std::size_t step) const { return usage.empty() ? Usage() : usage[step]; }
  /// The source that stands for it.
  const Process& process() const { return traced ? *traced : logs.front().process; }
  /// On its own clock.
  Nanoseconds last_seen() const {
    return std::max(span.value_or(Interval{}).end, process().last_alive.value_or(0));
  }
};

}  // namespace ampscope
