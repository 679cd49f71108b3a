// What following a finding's advice would save, by the replay.
#pragma once

#include "analyzers/diagnosis/figures.hpp"
#include "analyzers/diagnosis/finding.hpp"

namespace ampscope {

/// Nothing unless the run can be replayed with this change.
std::optional<PredictedGain> predicted_gain(const Figures& figures, const Change& change);

/// Gives a gain to each finding that has a cost, and whose diagnosis has not worked one out itself.
Findings with_gains(Findings findings, const Figures& figures);

}  // namespace ampscope
