// For how long each kind of pause held a process's training up.
#pragma once

#include "analyzers/process/process_trace.hpp"

namespace ampscope {

/// Takes the time that was seen in each kind, and gives each moment to one kind at most. What lies between
/// two batches of an evaluation, or two files of a checkpoint, is part of it unless `training` comes between.
std::array<IntervalSet, kPauseCount> separate_pauses(std::array<IntervalSet, kPauseCount> seen,
                                                     const IntervalSet& training);

/// On a GPU a pause counts only as far as the work that was already launched does not cover it.
PauseTimes measure_pauses(const ProcessTrace& trace, const std::vector<Step>& steps, const Lane* lane);

}  // namespace ampscope
