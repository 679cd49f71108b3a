// Plays a workload's steps against a link. Times are in nanoseconds.
#pragma once

#include <vector>

#include "analyzers/replay/workload.hpp"

namespace ampscope {

struct Transfer {
  double ready = 0;  ///< As in Payload.
  double time = 0;
};

struct Setup {
  std::vector<Transfer> transfers;
  double slowdown = 1;  ///< Of compute, while the link is busy.
  int rounds = 1;
  int more_micro_batches = 0;  ///< May be negative.
  double more_work = 0;        ///< Among the gradients. May be negative.
  double other_exposed = 0;
  bool without_stragglers = false;
};

struct SimulatedStep {
  double time = 0;
  double exposed = 0;     ///< The slowest rank waits for the link.
  double overlapped = 0;  ///< It computes beside the link.
};

/// One for each step of the workload, from the shortest to the longest.
std::vector<SimulatedStep> simulate(const Workload& workload, const Setup& setup);

}  // namespace ampscope
