#pragma once

#include <span>

#include "analyzers/process/process_trace.hpp"

namespace ampscope {

/// Makes one collective of all that saw it and of its kernels. `calls` (by start) and `comm_work` are those
/// of one stretch of host time, which holds whole steps. The result is in no order, and its strings are still
/// the process's own. It changes the spans of calls whose launch came late.
std::vector<Collective> merge_sightings(const ProcessTrace& trace, std::span<CollectiveCall> calls,
                                        std::span<const GpuWork* const> comm_work, QualityNotes& notes);

}  // namespace ampscope
