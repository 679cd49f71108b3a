#pragma once

#include "analyzers/process/steps.hpp"

namespace ampscope {

/// What each step worked on and with, from the job's marks and a profiler's operators. Empty if nothing says.
std::vector<Usage> usage_by_step(const std::deque<Usage>& marks, const ProcessTrace& trace,
                                 const StepTiling& tiling);

}  // namespace ampscope
