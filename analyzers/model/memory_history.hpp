// What one process's records say of its memory.
#pragma once

#include <vector>

#include "tracer/records/memory_records.hpp"

namespace ampscope {

/// Each list is in the order of its steps, and then of time.
struct MemoryHistory {
  std::vector<MemoryTrace> traces;
  std::vector<MemoryPoint> points;
  std::vector<MemoryHolder> holders;
  std::vector<FailedAllocation> failures;
  std::vector<HostMemory> host;
};

}  // namespace ampscope
