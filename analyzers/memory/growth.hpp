// Memory that grows from step to step.
#pragma once

#include <optional>
#include <vector>

#include "analyzers/model/rank.hpp"

namespace ampscope {

enum class MemoryPlace {
  gpu,
  process,  ///< The rank's own CPU memory.
  workers,  ///< That of its child processes, together.
};
template <>
inline constexpr auto kNames<MemoryPlace> = names("gpu", "process", "workers");

struct MemoryGrowth {
  std::int64_t first = 0;
  std::int64_t last = 0;
  std::int64_t bytes_per_step = 0;
  MemoryPlace place = MemoryPlace::gpu;
  std::int64_t first_step = 0;
  /// Workers grow by copying the pages that they shared with the rank, and allocate nothing new.
  bool is_copying = false;
  std::vector<MemoryHolder> kept;          ///< The largest first.
  std::optional<std::int64_t> limit;       ///< Of the GPU, or of the control group.
  std::optional<std::int64_t> steps_left;  ///< Until that is reached, at this rate.
};

/// Growth that lasts through the whole run, in each place that has it.
std::vector<MemoryGrowth> steady_growth(const Rank& rank, bool on_gpu);

/// Growth in the steps before the rank ran out of memory in this place. A few steps are enough, since the
/// failure shows that it was no cache that fills.
std::optional<MemoryGrowth> growth_before_the_end(const Rank& rank, MemoryPlace place);

}  // namespace ampscope
