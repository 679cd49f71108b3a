#pragma once

#include <optional>
#include <string_view>

#include "tracer/import/kineto_events.hpp"

namespace ampscope::import {

/// Whether it is a matrix product, a convolution or attention, in either pass.
bool has_flops(std::string_view operator_name);

/// Two for each multiplication, from the recorded shapes. Attention's backward pass counts as twice its
/// forward, and a causal mask saves nothing. NaN if the trace does not hold enough to tell.
double flops_of(std::string_view operator_name, const CollectiveArguments* inputs);

}  // namespace ampscope::import
