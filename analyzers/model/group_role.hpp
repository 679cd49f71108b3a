#pragma once

#include <optional>
#include <string_view>

#include "tracer/records/names.hpp"

namespace ampscope {

/// What a group's ranks divide between them, from the outermost dimension of a job to the innermost.
enum class GroupRole {
  pipeline,  ///< The layers.
  data,      ///< The batch. Each has all the weights.
  sharded,   ///< The batch, and the weights or the optimizer's state, as in FSDP and ZeRO.
  context,   ///< The sequence.
  tensor,    ///< Each layer's matrices.
  expert,
  other,
};
template <>
inline constexpr auto kNames<GroupRole> =
    names("pipeline", "data", "sharded", "context", "tensor", "expert", "other");

/// From Megatron's names for its groups, and the names that people give a device mesh's dimensions. A
/// description does not tell `sharded` from `data`. Nothing if it says no role.
std::optional<GroupRole> described_role(std::string_view description);

}  // namespace ampscope
