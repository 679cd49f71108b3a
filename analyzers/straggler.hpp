#pragma once

#include "analyzers/finding.hpp"
#include "analyzers/run.hpp"

namespace ampscope {

/// Names the ranks that the others wait for. A rank that is late has less exposed comm than the others,
/// by exactly what it costs them, so this needs no common clock. A slow network exposes all ranks alike.
void add_straggler_findings(const Run& run, Findings& findings);

}  // namespace ampscope
