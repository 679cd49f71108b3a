#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace ampscope {

/// Who held a GPU's memory when PyTorch's allocator failed, in bytes. The parts need not add up: frameworks
/// for reinforcement learning unmap tensors behind the allocator's back.
struct AllocatorState {
  std::optional<int> device;
  std::optional<std::int64_t> requested;
  std::optional<std::int64_t> total;
  std::optional<std::int64_t> free;
  std::optional<std::int64_t> limit;  ///< If the job has set a fraction.
  std::optional<std::int64_t> allocated;
  std::optional<std::int64_t> cached;
  /// Of other processes. Nothing if the driver did not list them.
  std::optional<std::int64_t> others;
  /// Of this process, outside the allocator. Without `others` it includes those.
  std::optional<std::int64_t> outside;

  /// What the allocator had, or could still have got.
  std::optional<std::int64_t> room() const;
  /// Whether the job's own fraction stopped it, so that nothing else on the GPU is to blame.
  bool is_at_its_limit() const { return limit && limit == room(); }
  /// Whether the driver refused a request although it called far more than that free.
  bool had_room() const;
};

/// Of the message of an OutOfMemoryError, in any release's form. What it does not say is left out.
AllocatorState read_allocator_message(std::string_view message);

}  // namespace ampscope
