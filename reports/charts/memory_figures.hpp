#pragma once

#include "analyzers/memory/traced_step.hpp"
#include "reports/charts/figures.hpp"

namespace ampscope::reports {

/// Each of these gives nothing if there is nothing to draw.
std::optional<Figure> memory_over_step(const TracedStep& step, bool has_parts);
std::optional<Figure> memory_over_run(const Run& run);
std::optional<Figure> host_memory_over_run(const Run& run);

}  // namespace ampscope::reports
