// The steps of a run that has only logs.
#pragma once

#include "analyzers/model/run.hpp"

namespace ampscope {

/// If no rank is traced, the first gets the steps that the logs show. A step with no time is `cut_short`.
/// Returns the lines that the times come from.
std::vector<LoggedSteps> add_logged_steps(std::vector<Rank>& ranks, QualityNotes& notes);

}  // namespace ampscope
