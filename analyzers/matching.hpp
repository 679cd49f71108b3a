#pragma once

#include "analyzers/run.hpp"

namespace ampscope {

/// Finds which collectives on different ranks are the same one, fits each rank's clock to the first
/// rank's, and works out each collective's transfer time. Every measured collective gets a match, if
/// only with itself.
void match_collectives(Run& run);

bool is_point_to_point(CollectiveOp op);

/// Whether no rank can finish the operation before the last one has begun it.
bool synchronises_ranks(CollectiveOp op);

}  // namespace ampscope
