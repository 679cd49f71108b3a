// The phases inside a replayed CUDA graph, all of whose work has one launch.
#pragma once

#include "analyzers/process/process_trace.hpp"

namespace ampscope {

/// A range `graph`. It begins in the phase that its nodes were captured in, and ends after the launch.
struct GraphPart {
  Interval time;
  std::int64_t nodes = 0;
};

/// Gives each piece of a replay's work the start of its part for a launch time, so that it counts for that
/// part's phase. Returns how many replays did not have as much work as their parts have nodes.
std::int64_t place_replayed_work(std::vector<GraphPart> parts, GpuRecords& gpu);

}  // namespace ampscope
