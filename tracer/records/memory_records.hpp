// The records about what holds a process's memory, and about the moment at which it ran out. Sizes are bytes.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "tracer/records/names.hpp"

namespace ampscope {

enum class MemoryPhase { outside, data, forward, backward, optimizer, evaluation };
template <>
inline constexpr auto kNames<MemoryPhase> =
    names("outside", "data", "forward", "backward", "optimizer", "evaluation");

/// The allocations of one step were followed, or those of a snapshot's history, whose `step` is 0.
struct MemoryTrace {
  std::int64_t step = 0;
  bool is_complete = true;  ///< Otherwise the job ran out of memory in it.
  std::optional<int> device;
  /// At its end.
  std::optional<std::int64_t> reserved;
  std::optional<std::int64_t> device_free;
  std::optional<std::int64_t> device_total;
  std::optional<std::int64_t> limit;  ///< What the allocator may reserve, if the job has set a fraction.
  /// Of its largest micro-batch.
  std::optional<std::int64_t> samples;
  std::optional<std::int64_t> elements;
  std::optional<std::int64_t> length;
  /// The model's repeated blocks: their class, their number, and how many ended their forward pass.
  std::string block_class;
  int blocks = 0;
  int blocks_run = 0;
  /// What is known in advance of the step's later parts: the size of the weights that train, how many
  /// tensors of that size the optimizer keeps, and the width of a last linear layer that has not run yet.
  std::optional<std::int64_t> trainable;
  std::optional<int> optimizer_states;
  std::optional<std::int64_t> head_width;
  bool steps_in_place = false;  ///< The optimizer is fused, or takes one weight at a time.
};

/// The fullest moment of a stretch of a MemoryTrace. The five parts add up to what the allocator has given
/// out.
struct MemoryPoint {
  std::int64_t step = 0;
  std::int64_t order = 0;  ///< The allocations and frees before it.
  MemoryPhase phase = MemoryPhase::outside;
  std::string module;
  std::int64_t parameters = 0;
  std::int64_t gradients = 0;
  std::int64_t optimizer = 0;
  std::int64_t activations = 0;
  std::int64_t other = 0;
  /// These are contained in the parts.
  std::int64_t of_batch = 0;      ///< What grows with the micro-batch.
  std::int64_t recomputable = 0;  ///< What checkpointing would free, in all blocks but the one that runs.
  std::int64_t scratch = 0;       ///< The temporaries of the optimizer's step.

  std::int64_t total() const { return parameters + gradients + optimizer + activations + other; }
};

enum class HolderKind {
  module,   ///< The activations that a module and those inside it hold, when activations are at their most.
  block,    ///< The same of one of the repeated blocks.
  line,     ///< What a line of code has allocated, of all that is alive at the peak.
  kept,     ///< What outlives its use: a line's allocations past the next step, or an evaluation's outputs.
  tensors,  ///< Python's tensors of one shape and type, when the job ran out of memory.
};
template <>
inline constexpr auto kNames<HolderKind> = names("module", "block", "line", "kept", "tensors");

struct MemoryHolder {
  std::int64_t step = 0;
  HolderKind kind = HolderKind::module;
  std::string name;    ///< A module's path, or a tensor's type and shape: "fp32 [16, 64]".
  std::string frames;  ///< As in a Stack.
  std::int64_t bytes = 0;
  std::int64_t count = 1;  ///< Of allocations.
  bool has_graph = false;  ///< It is part of an autograd graph that is kept.
};

/// PyTorch's allocator could not meet a request. The job may have caught the error.
struct FailedAllocation {
  std::int64_t step = 0;
  std::optional<int> device;
  std::int64_t requested = 0;
  std::optional<std::int64_t> allocated;
  std::optional<std::int64_t> reserved;
  std::optional<std::int64_t> device_free;
  std::optional<std::int64_t> device_total;
  std::optional<std::int64_t> limit;
  MemoryPhase phase = MemoryPhase::outside;
  std::string module;
  std::string frames;
  /// The batch that the model was given last.
  std::optional<std::int64_t> samples;
  std::optional<std::int64_t> elements;
  std::optional<std::int64_t> length;
  /// Of the micro-batches of earlier steps: the median of the latest, and the largest of all.
  std::optional<std::int64_t> usual_elements;
  std::optional<std::int64_t> most_elements;
  std::optional<std::int64_t> parameters;
  std::optional<std::int64_t> gradients;
  std::optional<std::int64_t> optimizer;
  std::int64_t order = 0;  ///< Rises through the process.
};

/// The CPU memory of a rank at the end of a step, without files' pages.
struct HostMemory {
  std::int64_t step = 0;
  std::optional<std::int64_t> resident;
  int workers = 0;  ///< Its child processes, such as a DataLoader's.
  /// Their sum. It counts what they still share with the rank once for each.
  std::optional<std::int64_t> workers_resident;
  /// What the first of them shares with no other process. Unlike the sum, it grows as pages are copied.
  std::optional<std::int64_t> worker_private;
  /// Of the control group with the lowest limit that it is in.
  std::optional<std::int64_t> group_used;
  std::optional<std::int64_t> group_limit;
};

}  // namespace ampscope
