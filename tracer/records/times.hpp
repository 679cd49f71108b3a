// What places a record in a process: its time, its thread and its launch.
#pragma once

#include <cstdint>

namespace ampscope {

using Nanoseconds = std::int64_t;
using ThreadId = std::int64_t;
/// Joins GPU work to the call that launched it, within a process. 0 is none.
using CorrelationId = std::int64_t;

}  // namespace ampscope
