#pragma once

#include "analyzers/finding.hpp"
#include "analyzers/prediction/forecast.hpp"

namespace ampscope {

/// Adds to each finding's advice what following it is predicted to save, where the forecast can tell.
void quote_predictions(const Forecast& forecast, Findings& findings);

}  // namespace ampscope
