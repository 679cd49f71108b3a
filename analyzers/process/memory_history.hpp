#pragma once

#include "analyzers/model/memory_history.hpp"

namespace ampscope {

/// Sorts the records, and leaves out those with a size that cannot be true.
MemoryHistory settle_memory(MemoryHistory history);

}  // namespace ampscope
