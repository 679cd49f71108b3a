// Two runs of one job may have begun at different steps of it.
#pragma once

#include "analyzers/diff/difference.hpp"

namespace ampscope {

/// Renumbers the steps of the run that resumed later, so that equal numbers are the same step of the job.
void align_steps(Run& first, Run& second);

}  // namespace ampscope
