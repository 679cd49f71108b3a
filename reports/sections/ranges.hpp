#pragma once

#include "analyzers/numerics/ranges.hpp"
#include "reports/formats/table.hpp"

namespace ampscope::reports {

/// In JSON it is a member of `amp`, which the overflows' topic writes.
Table<LayerResult> layers_table();

}  // namespace ampscope::reports
