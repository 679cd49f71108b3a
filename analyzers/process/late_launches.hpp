// NCCL does not always launch a kernel inside the call that asked for it. These stretch such a call's span
// over its launch, so that the two can be joined by thread and time like any other.
#pragma once

#include <span>

#include "analyzers/process/process_trace.hpp"

namespace ampscope {

/// A communication kernel or copy, and the thread that it counts as launched by.
struct CommLaunch {
  const GpuWork* work = nullptr;
  std::optional<ThreadId> thread;
};

/// A non-blocking communicator launches each group from a new thread, which also reports it to the plugin.
/// Gives those launches and reports to the latest call that launched nothing itself. `calls` are by start.
void adopt_launches_of_helper_threads(std::span<CollectiveCall> calls, std::span<CommLaunch> launches,
                                      const StringPool& strings, QualityNotes& notes);

/// An annotation inside a group ends before the group's launch. It takes the end of NCCL's call within it.
void stretch_annotations(std::span<CollectiveCall> calls);

}  // namespace ampscope
