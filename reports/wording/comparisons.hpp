// What a comparison says in sentences.
#pragma once

#include <string>

#include "analyzers/compare/comparison.hpp"

namespace ampscope::reports {

/// Where the run's difference from the baseline went. Empty for the baseline.
std::string explanation_of(const ComparedRun& run, const Comparison& comparison);

std::string_view id_of(const ComparisonWarning& warning);
std::string message_of(const ComparisonWarning& warning, const Comparison& comparison);

}  // namespace ampscope::reports
