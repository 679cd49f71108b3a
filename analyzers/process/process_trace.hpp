// What the analyzers hold of one process while they work on it. It is let go before the next one.
#pragma once

#include <deque>
#include <limits>
#include <map>
#include <set>
#include <vector>

#include "analyzers/base/packed_intervals.hpp"
#include "analyzers/model/notes.hpp"
#include "analyzers/model/rank.hpp"
#include "analyzers/process/classifier.hpp"
#include "analyzers/process/code_timeline.hpp"
#include "analyzers/process/module_ranges.hpp"

namespace ampscope {

inline constexpr Nanoseconds kDay = 86'400'000'000'000;
inline constexpr Nanoseconds kBeforeTheTrace = std::numeric_limits<Nanoseconds>::min() / 4;
/// Sums and differences of times within these bounds cannot overflow. The later one is in 2079.
inline constexpr Interval kPossibleTimes{-(Nanoseconds{1} << 59), Nanoseconds{3} << 60};

inline bool is_possible(Interval time, Nanoseconds longest = 366 * kDay) {
  return kPossibleTimes.holds(time.start) && kPossibleTimes.holds(time.end) && time.start <= time.end &&
         time.length() <= longest;
}

inline bool is_possible(const Excerpt& excerpt) {
  constexpr std::int64_t kFarthestStep = std::int64_t{1} << 53;
  return kPossibleTimes.holds(excerpt.host_start) && kPossibleTimes.holds(excerpt.gpu_start.value_or(0)) &&
         -kFarthestStep < excerpt.first_step && excerpt.first_step < kFarthestStep;
}

/// Whether work is a copy from one GPU's memory to its own, or to another's.
enum class CopyReach : std::uint8_t { none, local, peer };

/// A kernel, copy or memset. Kept small: a trace may hold millions.
struct GpuWork {
  Interval time;
  Nanoseconds launch = kBeforeTheTrace;
  CorrelationId correlation = 0;
  StringId name = kNoString;
  std::uint32_t stream = 0;
  std::uint32_t blocks = 0;
  std::int16_t device = 0;
  Activity activity : 8 = Activity::compute;
  bool in_graph : 1 = false;
  CopyReach reach : 2 = CopyReach::none;
  bool may_be_batch : 1 = false;  ///< A copy from the host, of more than a few scalars.
};

/// A device and one of its streams.
using StreamKey = std::pair<std::int16_t, std::uint32_t>;

struct Launch {
  CorrelationId correlation = 0;
  Nanoseconds time = 0;
  ThreadId thread = 0;
};

/// Deques grow without a second copy.
struct GpuRecords {
  std::deque<GpuWork> work;     ///< By start, once prepared.
  std::deque<Launch> launches;  ///< By correlation, once prepared.

  /// A tool's 32-bit ids may have come round again, so of several it is the last before the work.
  const Launch* launch_of(const GpuWork& launched) const;
};

/// Sorts the GPU work, takes out what cannot have happened, and gives the rest its launch time.
GpuRecords prepare_gpu_work(GpuRecords gpu, const IntervalSet& summarised, QualityNotes& notes);

/// A range whose name has a role.
struct RoleRange {
  Interval time;
  StringId name = kNoString;
  std::optional<double> value;
};

class RoleRanges {
 public:
  void add(RangeRole role, const RoleRange& range) { ranges_[role].push_back(range); }
  /// By start, and the longer first. Call it once all are added.
  void sort();
  const std::vector<RoleRange>& operator[](RangeRole role) const;

 private:
  std::map<RangeRole, std::vector<RoleRange>> ranges_;
};

/// A matrix product or the like. Its FLOPs are NaN if the trace cannot tell them.
struct CountedOperator {
  Interval time;
  ThreadId thread = 0;
  double flops = 0;
};

struct ProcessTrace {
  const StringPool& strings;
  std::optional<Interval> span;
  std::optional<Excerpt> excerpt;
  bool names_a_gpu = false;
  GpuRecords gpu;
  std::set<StreamKey> loaders_streams;
  std::map<int, std::string> device_names;

  RoleRanges ranges;
  std::vector<Nanoseconds> allreduce_requests;  ///< When a profiler saw PyTorch ask for one, in order.
  std::array<IntervalSet, kPhaseCount> phases;  ///< On the host, and not overlapping each other.
  std::array<IntervalSet, kPauseCount> pauses;  ///< Likewise.
  IntervalSet paused;                           ///< All of those.
  ModuleRanges modules;
  ModuleRanges regions;
  CodeTimeline code;
  std::vector<CountedOperator> counted_operators;
  PackedIntervals blocked;
  IntervalSet operators;
  IntervalSet tensor_operators;  ///< Those that work on tensors themselves, and do not only call others.
  IntervalSet synchronising;
  IntervalSet coalescing;            ///< When PyTorch launched a batch of operations as one.
  IntervalSet uncaptured;            ///< When GPU work or detail was not being recorded.
  IntervalSet summarised;            ///< The part of that which lies outside the windows of detail.
  std::deque<StepTimes> step_times;  ///< By step.

  const IntervalSet& phase(Phase which) const { return phases[static_cast<std::size_t>(which)]; }
  const IntervalSet& pause(Pause which) const { return pauses[static_cast<std::size_t>(which)]; }
};

}  // namespace ampscope
