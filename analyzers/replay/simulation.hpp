// Plays a step's graph. Times are in nanoseconds.
#pragma once

#include "analyzers/replay/graph.hpp"

namespace ampscope {

struct SimulatedStep {
  double time = 0;        ///< Of the slowest rank.
  double exposed = 0;     ///< The rank with the most work waits.
  double overlapped = 0;  ///< It computes beside the link.
};

/// `slowdown` is how much longer work takes while a rank's link is busy. A change that moves the end of a
/// rank's step also moves the start of its next, so the step is played until its starts have settled.
SimulatedStep simulate(const StepGraph& graph, double slowdown);

std::vector<double> ends_from_recorded_starts(const StepGraph& graph, double slowdown);

/// A rank's work from one place to another, or its part in an operation.
struct PathLink {
  std::uint32_t rank = 0;
  double start = 0;
  double end = 0;
  std::optional<std::uint32_t> operation;
  double from_place = 0;
  double to_place = 0;
};

struct Path {
  std::vector<PathLink> links;  ///< In order, each beginning as the one before ends.
  double late_start = 0;        ///< Of the first link's rank, after the rank whose step this is.
};

/// What the end of the step waits for, back to its start.
Path longest_path(const StepGraph& graph, double slowdown);

}  // namespace ampscope
