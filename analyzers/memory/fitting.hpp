// What would fit: the peak of a traced step under a change.
//
// Each point of the step says how much of it grows with the batch, how much checkpointing would free, and how
// much is the optimizer's. A change scales those in every point, and the fullest point is then the new peak,
// which may fall elsewhere in the step than the old one.
#pragma once

#include <string>

#include "analyzers/memory/traced_step.hpp"
#include "analyzers/model/job_settings.hpp"

namespace ampscope {

enum class MemoryRemedyKind {
  micro_batch,      ///< `size` samples, with gradients accumulated.
  batch_elements,   ///< At most `size` tokens, or elements of the input, in a micro-batch.
  checkpointing,    ///< Of the first `size` blocks.
  shard_optimizer,  ///< Over `size` ranks.
  fuse_optimizer,
  expandable_segments,
};
template <>
inline constexpr auto kNames<MemoryRemedyKind> =
    names("micro_batch", "batch_elements", "checkpointing", "shard_optimizer", "fuse_optimizer",
          "expandable_segments");

struct MemoryRemedy {
  MemoryRemedyKind kind = MemoryRemedyKind::micro_batch;
  std::optional<std::int64_t> size;
  std::int64_t peak = 0;
  bool fits = false;  ///< With a margin for fragmentation.
  std::vector<std::string> modules;
};

struct Fitting {
  MemoryTrace trace;
  std::int64_t room = 0;
  std::int64_t needed = 0;   ///< The peak with no change.
  std::int64_t lasting = 0;  ///< Of the weights, the gradients and the optimizer's state.
  bool is_estimate = false;
  /// Those that fit come first. Each is as mild as it can be, or else as strong.
  std::vector<MemoryRemedy> remedies;

  /// Whether the step as traced accounts for a lack of memory.
  bool is_tight() const;
};

/// `data_ranks` share the same weights.
std::optional<Fitting> find_fitting(const TracedStep& step, std::int64_t room, std::int64_t requested,
                                    const JobSettings& job, int data_ranks);

/// Batches of many sizes leave more of the cache in pieces, and so get the margin once more.
std::int64_t room_for_varying_batches(std::int64_t room);

/// The largest micro-batch that would fit, with nothing else changed. `run_peak` is that of all steps, whose
/// batches may be larger than the traced one.
std::optional<MemoryRemedy> largest_batch(const TracedStep& step, MemoryRemedyKind unit, std::int64_t room,
                                          std::int64_t run_peak = 0);

}  // namespace ampscope
