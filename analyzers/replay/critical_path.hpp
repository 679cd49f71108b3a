// What a step really waits for, across ranks.
#pragma once

#include "analyzers/replay/workload.hpp"

namespace ampscope {

enum class PathCategory { compute, comm, copy, idle };
template <>
inline constexpr auto kNames<PathCategory> = names("compute", "comm", "copy", "idle");

/// All that one rank spends on one thing along the path.
struct PathEntry {
  RankNumber rank;
  PathCategory category = PathCategory::compute;
  std::string name;
  Nanoseconds time = 0;
  std::optional<Phase> phase;
  std::optional<Purpose> purpose;
  bool is_kernel = false;
};

struct CriticalPath {
  std::optional<std::int64_t> step;
  std::vector<PathEntry> entries;  ///< The longest first. Empty if the run has no steps that can be replayed.
};

/// Through the replayed step that is nearest to `step`, and scaled to add up to it.
CriticalPath critical_path(const Run& run, const Workload& workload, Nanoseconds step);

/// Where the path runs, on the first rank's clock.
struct PathStretch {
  RankNumber rank;
  Interval time;
};

/// Empty unless the ranks have kept this step's work.
std::vector<PathStretch> critical_stretches(const Run& run, const Layout& layout, const Workload& workload,
                                            std::int64_t step);

}  // namespace ampscope
