// What following a finding's advice would save, by the replay.
#pragma once

#include "analyzers/diagnosis/figures.hpp"
#include "analyzers/diagnosis/finding.hpp"

namespace ampscope {

/// Nothing unless the run can be replayed with this change.
std::optional<PredictedGain> predicted_gain(const Figures& figures, const Change& change);

/// Gives a gain to each finding that has a cost, and whose diagnosis has not worked one out itself.
Findings with_gains(Findings findings, const Figures& figures);

/// Each saving was predicted alone, and several may remove the same time. Cuts them to add up to no more than
/// the time that there is. Also gives the savings over the run.
Findings with_time_saved_once(Findings findings, const Figures& figures);

}  // namespace ampscope
