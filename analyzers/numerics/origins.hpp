// Where overflows began and why, and how near each layer is to fp16's limits.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "analyzers/numerics/amp.hpp"

namespace ampscope {

/// Gives each event its origin and its cause. `histories` has each scaler's updates, in order.
std::vector<OverflowEvent> with_origins(std::vector<OverflowEvent> events, const Run& run,
                                        const std::map<int, std::vector<Update>>& histories);

/// The magnitude just before an origin in an fp16 forward pass, if it is past fp16's range.
std::optional<double> value_too_large_to_cast(const OverflowEvent& event);

}  // namespace ampscope
