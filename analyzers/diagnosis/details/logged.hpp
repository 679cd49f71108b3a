// What the findings hold that rest on a log's own statements.
#pragma once

#include "analyzers/endings/job_end.hpp"
#include "analyzers/numerics/spikes.hpp"

namespace ampscope {

struct BadResume {
  std::int64_t step = 0;  ///< Of the checkpoint.
  Spike spike;
};

/// The finding's source is the function, and its step the first that was logged afterwards.
struct CompileLimit {
  std::string guard;
  std::optional<Nanoseconds> compiling;
  std::optional<std::int64_t> slowdown_from;
  std::optional<Nanoseconds> pace_before;
  std::optional<Nanoseconds> pace;  ///< Set if the job was slower afterwards.
  std::vector<Quote> evidence;
};

struct SocketFallback {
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
