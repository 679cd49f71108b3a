// The endings that a recording shows.
#pragma once

#include "analyzers/endings/endings.hpp"

namespace ampscope {

/// With `has_hung`, a failure that only ended the standstill is left out.
JobEnd recorded_end(const Run& run, std::optional<Nanoseconds> step_time, bool has_hung);

std::vector<FailedAttempt> recorded_attempts(const Run& run);

}  // namespace ampscope
