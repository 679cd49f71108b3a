#pragma once

#include "analyzers/process/process_trace.hpp"

namespace ampscope {

/// If the work that ends a gap was already queued, the host is not its cause, even if it was waiting for the
/// GPU.
bool is_launched_late(const GpuWork& next, Interval gap);
/// Whether the host was waiting for the GPU when that ran out of work.
bool follows_synchronisation(const ProcessTrace& trace, Interval gap);

/// A GPU's lane with the causes of its idle time, and with how much communication slows its kernels.
Lane with_efficiency(Lane lane, const ProcessTrace& trace, const std::vector<Step>& steps,
                     const IntervalSet& comm);

}  // namespace ampscope
