// What the findings hold that rest on a log's own statements.
#pragma once

#include "analyzers/endings/job_end.hpp"
#include "analyzers/numerics/spikes.hpp"

namespace ampscope {

struct BadResume {
  std::int64_t step = 0;  ///< Of the checkpoint.
  Spike spike;
};

/// The finding's source is the function. Its step is that of the first recompilation or, at the limit, the
/// first that is known to have run uncompiled.
struct Recompiles {
  std::string guard;
  std::vector<std::int64_t> steps;   ///< Of each recompilation. A log does not give them.
  std::int64_t other_functions = 0;  ///< Were compiled again too, and count in the time.
  std::optional<Nanoseconds> compiling;
  std::optional<std::int64_t> slowdown_from;
  std::optional<Nanoseconds> pace_before;
  std::optional<Nanoseconds> pace;  ///< Set if the job was slower afterwards.
  std::vector<Quote> evidence;
};

struct AllocatorRetries {
  std::int64_t retries = 0;
  std::int64_t steps = 0;
};

struct LoggedDataWait {
  Nanoseconds step = 0;
};

}  // namespace ampscope
