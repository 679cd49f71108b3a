// A step whose allocations were followed, with its records joined.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "analyzers/model/memory_history.hpp"

namespace ampscope {

/// It points into a MemoryHistory.
struct TracedStep {
  const MemoryTrace* trace = nullptr;
  std::span<const MemoryPoint> points;  ///< Not empty. The last is the step's end, or its failure.
  std::span<const MemoryHolder> holders;

  const MemoryPoint& peak() const;
  std::vector<MemoryHolder> holders_of(HolderKind kind) const;
  /// What the allocator had at the step's end, or could still have got.
  std::optional<std::int64_t> room() const;
  /// What the GPU held outside this allocator then.
  std::optional<std::int64_t> foreign() const;
};

std::vector<TracedStep> traced_steps(const MemoryHistory& history);

/// The fullest of the complete steps after the first, which lacks the optimizer's state. Failing those, the
/// first.
std::optional<TracedStep> usual_step(const MemoryHistory& history);

/// The points of a step as it runs once the job has warmed up.
struct WholeStep {
  std::vector<MemoryPoint> points;
  /// The job died in its first step, and the rest of that is worked out from the model's shapes.
  bool is_estimate = false;
  /// A first step does not show whether the loop keeps its gradients through the next forward pass.
  bool may_keep_gradients = false;
};

/// Nothing if the job died too early to tell. `requested` is the size of the allocation that it died of.
std::optional<WholeStep> whole_step(const TracedStep& step, std::int64_t requested);

}  // namespace ampscope
