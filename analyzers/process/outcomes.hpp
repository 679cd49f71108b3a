#pragma once

#include "analyzers/process/steps.hpp"

namespace ampscope {

/// The updates that the job reported, in order; or else those that GradScaler's operators show in the trace.
std::vector<Update> settle_updates(std::vector<Update> reported, const ProcessTrace& trace,
                                   const StepTiling& tiling, QualityNotes& notes);

/// The steps with their outcomes, replays, loss scales and losses.
std::vector<Step> with_outcomes(std::vector<Step> steps, const std::vector<Update>& updates);

}  // namespace ampscope
