// A run, reduced to what outlives the reading of each rank: its steps, collectives and totals.
#pragma once

#include <array>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "analyzers/intervals.hpp"
#include "tracer/records/records.hpp"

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
};

enum class Phase { data, forward, backward, optimizer, outside };
template <>
inline constexpr auto kNames<Phase> = names("data", "forward", "backward", "optimizer", "outside");
inline constexpr std::size_t kPhaseCount = kNames<Phase>.size();

enum class IdleCause { input, synchronisation, launch_bound, other };
template <>
inline constexpr auto kNames<IdleCause> = names("input", "synchronisation", "launch_bound", "other");

/// A time for each enumerator.
template <typename Enum>
struct TimeBy {
  std::array<Nanoseconds, kNames<Enum>.size()> times{};

  Nanoseconds& operator[](Enum key) { return times[static_cast<std::size_t>(key)]; }
  Nanoseconds operator[](Enum key) const { return times[static_cast<std::size_t>(key)]; }
};

struct Step {
  std::int64_t number = 0;
  Interval time;           ///< Steps tile time. On a GPU, a step ends with the last work that it launched.
  Interval host;           ///< The same tiling on the host: work launched in here belongs to the step.
  bool cut_short = false;  ///< The profiler stopped before it had recorded the whole step.
  bool steady = false;     ///< Neither warm-up nor cut short, so statistics count it.
  Outcome outcome = Outcome::unknown;
  int replays = 0;
  Nanoseconds replay_time = 0;
  std::optional<double> loss_scale;
  std::optional<double> loss;
  /// The rank's own time, which is all but exposed comm, by the phase that caused it.
  TimeBy<Phase> phases;
};

struct Lane {
  std::optional<int> device;  ///< Nothing on a CPU.
  std::string device_name;
  std::int64_t kernels = 0;
  Split total;  ///< From its first activity to its last.
  Nanoseconds copy = 0;
  std::vector<std::optional<Split>> steps;  ///< Beside Rank::steps. Nothing where capture was off.
  TimeBy<IdleCause> idle;                   ///< On a GPU, over the whole trace's steps after step 0.
  std::int64_t idle_steps = 0;
  /// How much longer the same kernels ran beside communication, and the overlapped time that shows it.
  std::optional<double> overlap_slowdown;
  Nanoseconds overlap_slowdown_basis = 0;
};

/// One collective on one rank, however many witnesses saw it.
struct Collective {
  Nanoseconds launch = 0;
  Interval time;            ///< Empty at `launch` when it is not timed.
  Nanoseconds ready = 0;    ///< When the compute that was launched before it had ended.
  Nanoseconds hidden = 0;   ///< The part of `time` with compute beside it.
  Nanoseconds awaited = 0;  ///< Its last stretch, in which compute had stopped and did not go on.
  std::optional<std::int64_t> bytes;
  std::optional<std::int64_t> sequence;
  std::optional<int> step;  ///< An index into Rank::steps.
  std::optional<int> device;
  std::optional<int> ranks;
  std::optional<int> bucket;
  StringId dtype = kNoString;  ///< These ids are in Run::strings.
  StringId group = kNoString;
  StringId algorithm = kNoString;
  StringId protocol = kNoString;
  CollectiveOp op = CollectiveOp::unknown;
  bool timed = true;  ///< False when its kernel is not in the trace.
  bool open = false;
  bool reduces_gradients = false;  ///< It names its bucket, or is a reduction that backward launched.
  int sharing = 1;                 ///< How many collectives share its kernel.
  std::optional<int> match;        ///< An index into Run::matches.

  bool measured() const { return timed && !open; }
};

/// One collective across ranks.
struct Match {
  struct Member {
    int rank = 0;   ///< An index into Run::ranks.
    int index = 0;  ///< Into that rank's collectives.
  };
  std::vector<Member> members;
  std::optional<int> ranks;
  std::optional<Nanoseconds> transfer;
  bool complete = false;  ///< Every rank of the group is a member, so `transfer` holds no waiting.
};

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

struct NamedTotal {
  std::int64_t count = 0;
  Nanoseconds time = 0;
};

struct OpenRange {
  std::string name;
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

enum class StepSource { none, annotations, profiler_steps, step_range, scaler_updates, optimizer_ranges };
template <>
inline constexpr auto kNames<StepSource> =
    names("none", "annotations", "profiler_steps", "step_range", "scaler_updates", "optimizer_ranges");

/// Notes by id. Those with one id are added up, and the first message stands for them.
class QualityNotes {
 public:
  void add(const QualityNote& note);
  void add(std::string_view id, std::int64_t count, std::string_view message) {
    if (count > 0) add(QualityNote{std::string(id), count, std::string(message)});
  }
  const std::map<std::string, QualityNote>& by_id() const { return notes_; }

 private:
  std::map<std::string, QualityNote> notes_;
};

struct Rank {
  Process process;
  int rank = 0;

  std::optional<Interval> span;   ///< From its first record to its last.
  Nanoseconds last_progress = 0;  ///< When it last began or ended anything.
  StepSource step_source = StepSource::none;
  bool has_phases = false;
  bool has_scaler = false;
  std::vector<Step> steps;
  std::vector<Lane> lanes;
  std::vector<Collective> collectives;  ///< By launch.
  std::vector<Update> updates;          ///< In order.
  std::vector<Overflow> overflows;
  std::vector<Origin> origins;
  std::vector<Magnitude> magnitudes;
  std::vector<LayerSample> layers;
  std::vector<SchedulerTick> scheduler_ticks;
  /// On a GPU, `time` is when the work launched before it ended. An imported one's `index` is negative.
  std::vector<Gradient> gradients;
  std::vector<Checksum> checksums;
  std::vector<BandwidthSample> samples;
  std::vector<OpenRange> open_ranges;
  std::vector<Segment> timeline;
  std::map<std::string, std::string> config;
  std::map<std::string, std::string> environment;
  QualityNotes notes;
  ClockFit clock;

  /// The lane with the most compute, which stands for the rank in its steps.
  const Lane* main_lane() const;
  std::optional<Split> split_of(std::size_t step) const;
  const Step* find_step(std::int64_t number) const;
  /// False for a log or a benchmark's output, which have no times.
  bool is_traced() const { return process.format != "log" && process.format != "nccl-tests"; }
};

struct Run {
  std::vector<Rank> ranks;  ///< By rank.
  std::vector<Match> matches;
  std::unique_ptr<StringPool> strings = std::make_unique<StringPool>();
  std::map<std::string, NamedTotal> kernel_totals;
  std::map<std::string, NamedTotal> comm_kernel_totals;
  std::map<std::string, NamedTotal> range_totals;
  std::optional<int> world_size;
  QualityNotes notes;

  const Collective& operator[](Match::Member member) const {
    return ranks[static_cast<std::size_t>(member.rank)].collectives[static_cast<std::size_t>(member.index)];
  }
  const Match* match_of(const Collective& collective) const {
    return collective.match ? &matches[static_cast<std::size_t>(*collective.match)] : nullptr;
  }
  std::string text(StringId id) const { return std::string((*strings)[id]); }
  /// The value on the first rank that has it.
  std::optional<std::string> config(const std::string& key) const;
  std::optional<std::string> variable(const std::string& name) const;
  /// How long this rank spent waiting for others in a collective. Nothing if no other rank was matched.
  std::optional<Nanoseconds> wait_in(const Collective& collective) const;
};

}  // namespace ampscope
