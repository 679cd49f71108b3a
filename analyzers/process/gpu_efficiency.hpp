#pragma once

#include "analyzers/process/process_trace.hpp"

namespace ampscope {

/// A GPU's lane with the causes of its idle time, and with how much communication slows its kernels.
Lane with_efficiency(Lane lane, const ProcessTrace& trace, const std::vector<Step>& steps,
                     const IntervalSet& comm);

}  // namespace ampscope
