// Where overflows began and why, and how near each layer is to fp16's limits.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "analyzers/amp.hpp"

namespace ampscope {

/// Gives each event its origin and its cause. `histories` has each scaler's updates, in order.
void locate_overflows(const Run& run, const std::map<int, std::vector<Update>>& histories,
                      std::vector<OverflowEvent>& events);

std::vector<LayerResult> summarize_layers(const Run& run);

/// The parts of a Sequential are named by number, which reads badly alone.
std::string module_text(const std::string& module);

/// The magnitude just before an origin in an fp16 forward pass, if it is past fp16's range.
std::optional<double> value_too_large_to_cast(const OverflowEvent& event);

/// "At step 7, NaN arose on rank 1 in the forward pass of blocks.2."
std::string origin_text(const OverflowEvent& event);

}  // namespace ampscope
