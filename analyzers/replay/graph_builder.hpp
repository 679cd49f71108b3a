#pragma once

#include "analyzers/measure/layout.hpp"
#include "analyzers/replay/graph.hpp"

namespace ampscope {

/// Of the ranks that have this step's work; with no number, of a trace without steps. `slowdown` is how much
/// longer work took while the link was busy.
StepGraph build_graph(const Run& run, const Layout& layout, std::optional<std::int64_t> number,
                      double slowdown);

}  // namespace ampscope
