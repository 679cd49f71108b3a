// Why a job ran out of memory. docs/reference/memory.md has the rules.
#pragma once

#include "analyzers/endings/job_end.hpp"
#include "analyzers/measure/layout.hpp"
#include "analyzers/memory/allocator_message.hpp"
#include "analyzers/memory/fitting.hpp"
#include "analyzers/memory/growth.hpp"

namespace ampscope {

enum class ShortageCause { too_large, batch, leak, fragmentation, neighbour, outside_pytorch };
template <>
inline constexpr auto kNames<ShortageCause> =
    names("too_large", "batch", "leak", "fragmentation", "neighbour", "outside_pytorch");

struct GpuShortage {
  std::optional<RankNumber> rank;
  std::optional<std::int64_t> step;
  /// Nothing without the allocator's figures, as when it was NCCL or cuBLAS that failed.
  std::optional<ShortageCause> cause;
  AllocatorState allocator;
  bool is_one_tensor = false;  ///< The request alone is more than the allocator may ever have.
  bool has_expandable_segments = false;

  // The rest needs a recording or a snapshot.
  std::optional<FailedAllocation> moment;
  std::optional<MemoryGrowth> leak;
  /// How much more an evaluation held after `count` of its batches, if that is the leak.
  std::optional<MemoryHolder> kept_in_evaluation;
  std::vector<MemoryHolder> tensors;  ///< The largest first.
  std::optional<Fitting> fitting;     ///< With the remedies that suit the cause.
};

/// Of a process that ran out of CPU memory, or was killed in a way that may mean so.
struct HostShortage {
  std::optional<HostMemory> last;
  std::optional<MemoryGrowth> growth;
  bool was_near_limit = false;
};

/// The innermost of the user's own frames that made it, or else the innermost.
std::optional<Frame> source_of(const MemoryHolder& holder);

/// The allocation that the rank died of. One that it outlived is no failure.
const FailedAllocation* fatal_allocation(const Rank& rank);

/// Each of these gives null for a job that ended otherwise. `ranks` are those of the attempt, if it was
/// recorded.
std::shared_ptr<const GpuShortage> find_gpu_shortage(const JobEnd& end, std::span<const Rank> ranks,
                                                     const Run& run, const Layout& layout);
std::shared_ptr<const HostShortage> find_host_shortage(const JobEnd& end, std::span<const Rank> ranks);

/// Of the last failed allocation in a snapshot, which shows neither the GPU's size nor whether the job died.
GpuShortage shortage_in_snapshot(RankNumber rank, const FailedAllocation& failure);

}  // namespace ampscope
