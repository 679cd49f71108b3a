// What holds the ranks' memory.
#pragma once

#include "analyzers/endings/endings.hpp"
#include "analyzers/memory/shortage.hpp"

namespace ampscope {

struct RankMemory {
  RankNumber rank;
  std::optional<std::int64_t> peak;
  /// The fullest moment whose parts are known: that of a traced step, or of the failure.
  std::optional<MemoryPoint> split;
  bool is_at_failure = false;
  std::optional<TracedStep> step;
  std::optional<std::int64_t> cached;   ///< Reserved by the allocator beyond that moment's tensors.
  std::optional<std::int64_t> foreign;  ///< On the GPU, outside the allocator.
  std::optional<std::int64_t> room;
  std::optional<HostMemory> host;  ///< The last reading.
  std::int64_t caught_failures = 0;
  bool is_snapshot = false;
};

/// It points into the run.
struct MemoryUse {
  std::vector<RankMemory> ranks;  ///< Those that show any memory.
  /// The one that ran out, or else the one with the highest peak. It is empty if there is none.
  RankMemory fullest;
  std::optional<std::int64_t> peak;  ///< Of any rank.
  /// The largest micro-batch that all ranks could hold, if that is clearly more than they do.
  std::optional<MemoryRemedy> spare;
  /// What the lines of code hold at that rank's peak, the most first. Only a snapshot shows it.
  std::vector<MemoryHolder> lines;
  std::shared_ptr<const GpuShortage> shortage;
};

/// Adds to each ending why its job ran out of memory, if it did.
void explain_shortages(const Run& run, const Layout& layout, Endings& endings);

MemoryUse measure_memory(const Run& run, const JobEnd& end);

}  // namespace ampscope
