#include "analyzers/process/memory_history.hpp"

#include <algorithm>
#include <initializer_list>
#include <utility>

namespace ampscope {
namespace {

/// Below 64 TiB, so that no sum of sizes overflows.
bool are_possible(std::initializer_list<std::optional<std::int64_t>> sizes) {
  return std::ranges::all_of(sizes, [](std::optional<std::int64_t> size) {
    return !size || (*size >= 0 && *size < std::int64_t{1} << 46);
  });
}

bool is_possible(const MemoryTrace& each) {
  constexpr int kMostBlocks = 100'000;
  constexpr int kMostStates = 16;
  return are_possible({each.reserved, each.device_free, each.device_total, each.limit, each.samples,
                       each.elements, each.length, each.trainable, each.head_width, each.optimizer_states,
                       each.blocks_run}) &&
         each.blocks_run <= each.blocks && each.blocks < kMostBlocks && each.optimizer_states < kMostStates;
}

bool is_possible(const MemoryPoint& each) {
  return are_possible({each.parameters, each.gradients, each.optimizer, each.activations, each.other,
                       each.of_batch, each.recomputable, each.scratch});
}

bool is_possible(const MemoryHolder& each) { return are_possible({each.bytes, each.count}); }

/// A request may be of any size, which is why it failed.
bool is_possible(const FailedAllocation& each) {
  return each.requested >= 0 &&
         are_possible({each.allocated, each.reserved, each.device_free, each.device_total, each.limit,
                       each.samples, each.elements, each.length, each.usual_elements, each.most_elements,
                       each.parameters, each.gradients, each.optimizer});
}

bool is_possible(const HostMemory& each) {
  return are_possible({each.resident, each.workers, each.workers_resident, each.worker_private,
                       each.group_used, each.group_limit});
}

template <typename Kind>
void settle(std::vector<Kind>& records) {
  std::erase_if(records, [](const Kind& each) {
    return !is_possible(each) || each.step < 0 || each.step > std::int64_t{1} << 53;
  });
  std::ranges::stable_sort(records, {}, [](const Kind& each) {
    if constexpr (requires { each.order; }) {
      return std::pair(each.step, each.order);
    } else {
      return each.step;
    }
  });
}

}  // namespace

MemoryHistory settle_memory(MemoryHistory history) {
  settle(history.traces);
  settle(history.points);
  settle(history.holders);
  settle(history.failures);
  settle(history.host);
  return history;
}

}  // namespace ampscope
