// Chooses what a recording loses when it nears --max-size.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

namespace ampscope::cli {

/// A window of detail, or a piece of a long one.
struct DetailBlock {
  std::int64_t position = 0;  ///< How far into the run it is.
  bool is_near_fault = false;
};

/// The block to remove next, of those that are left, in order. What stays is spaced in proportion to its age.
/// The first block, the last, and those at and before a fault go only when there is no other.
std::size_t block_to_remove(std::span<const DetailBlock> blocks, std::int64_t now);

}  // namespace ampscope::cli
