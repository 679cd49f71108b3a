// What the analyzers hold of one process while they work on it. It is let go before the next one.
#pragma once

#include <deque>
#include <limits>
#include <map>
#include <vector>

#include "analyzers/classifier.hpp"
#include "analyzers/run.hpp"

namespace ampscope {

inline constexpr Nanoseconds kBeforeTheTrace = std::numeric_limits<Nanoseconds>::min() / 4;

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
  bool in_graph = false;
};

struct Launch {
  CorrelationId correlation = 0;
  Nanoseconds time = 0;
  ThreadId thread = 0;
};

/// A range whose name has a role.
struct RoleRange {
  Interval time;
  StringId name = kNoString;
  std::optional<double> value;
};

struct ProcessTrace {
  explicit ProcessTrace(const StringPool& pool) : strings(pool) {}

  const StringPool& strings;
  std::deque<GpuWork> work;     ///< By start, once prepared. A deque grows without a second copy.
  std::deque<Launch> launches;  ///< By correlation, once prepared.
  std::map<RangeRole, std::vector<RoleRange>> ranges;  ///< By start, once prepared.
  std::vector<CollectiveCall> calls;
  std::vector<Nanoseconds> allreduce_requests;  ///< When a profiler saw PyTorch ask for one.
  std::array<IntervalSet, kPhaseCount> phases;  ///< On the host, and not overlapping each other.
  IntervalSet blocked;
  IntervalSet operators;
  IntervalSet synchronising;
  IntervalSet uncaptured;  ///< When GPU work or detail was not being recorded.
  std::map<int, std::string> device_names;

  const std::vector<RoleRange>& with_role(RangeRole role) const {
    static const std::vector<RoleRange> kNone;
    const auto found = ranges.find(role);
    return found == ranges.end() ? kNone : found->second;
  }
  const IntervalSet& phase(Phase which) const { return phases[static_cast<std::size_t>(which)]; }
  const Launch* launch_of(CorrelationId correlation) const;
};

/// Sorts the GPU work, takes out what cannot have happened, and gives the rest its launch time.
void prepare_gpu_work(ProcessTrace& trace, QualityNotes& notes);

/// Tiles time into steps. Sets the rank's steps, their source and their replay time.
void find_steps(const ProcessTrace& trace, const Classifier& classifier, Rank& rank);

/// Gives each step its outcome, from the rank's updates, or else from what GradScaler did in the trace.
void find_outcomes(const ProcessTrace& trace, Rank& rank);

/// Merges the sightings of each collective with its kernel. Its strings are still the process's own.
void find_collectives(const ProcessTrace& trace, Rank& rank);

/// Measures overlap, the split of each step and its phases.
void measure_lanes(const ProcessTrace& trace, Rank& rank);

/// Explains a GPU's idle time, and measures how much communication slows its kernels.
void explain_gpu_lane(const ProcessTrace& trace, const Rank& rank, const IntervalSet& comm, Lane& lane);

/// Keeps what the main lane did during a step, merged down to at most `limit` segments of work.
void keep_timeline(const ProcessTrace& trace, std::int64_t step, std::size_t limit, Rank& rank);

/// The index of the step that launched something at this host time.
std::optional<int> step_launching(const std::vector<Step>& steps, Nanoseconds launch);

}  // namespace ampscope
