#pragma once

#include <functional>
#include <vector>

#include "analyzers/model/run.hpp"

namespace ampscope {

/// A stretch of time in which one rank's link was moving data without a pause.
struct Burst {
  Interval time;
  double bus_bytes = 0;                    ///< 0 if the size of any of them is unknown.
  std::vector<std::uint32_t> collectives;  ///< Indices into the rank's.
};

/// Visits the bursts in order. `leave_out` gets the measured collectives that are in none: those of another
/// device than the rank's main one, and those that took no time.
void for_each_burst(const Run& run, const Rank& rank, const std::function<void(const Burst&)>& visit,
                    const std::function<void(const Collective&)>& leave_out = {});

}  // namespace ampscope
