#pragma once

#include "analyzers/amp.hpp"
#include "analyzers/finding.hpp"

namespace ampscope {

/// What is wrong with the loss scale and with the updates of the weights.
void add_amp_findings(const Run& run, const AmpResult& amp, Findings& findings);

/// The part about updates: ranks that disagree, skips with a pattern, schedules and weights that stand still.
void add_update_findings(const Run& run, const AmpResult& amp, Findings& findings);

}  // namespace ampscope
