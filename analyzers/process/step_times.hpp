// The times of steps that have no kernels: from the device's events, or else from the host alone.
#pragma once

#include "analyzers/process/steps.hpp"

namespace ampscope {

/// When the device ended a step that it began at `start`. Nothing if the job did not time the step.
///
/// Events give durations and no times. But a device cannot end a step before its host has, and it had ended
/// the step when the host saw its event, so the sum of the durations is kept between those two.
std::optional<Nanoseconds> end_by_events(const ProcessTrace& trace, const StepTiling& tiling,
                                         const Step& step, Nanoseconds start);

/// A host that runs ahead has many short steps and then a long one. Only their mean says anything of the GPU,
/// so each of them gets that.
void even_out_host_times(const ProcessTrace& trace, std::vector<Step>& steps);

/// Gives the steps that `lane` has no split for the phases of their summaries. `lane` may be null.
void add_summarised_phases(const ProcessTrace& trace, const Lane* lane, StepTiling& tiling);

}  // namespace ampscope
