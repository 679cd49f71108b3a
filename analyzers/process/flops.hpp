// The FLOPs of one operator, whoever recorded its shapes.
#pragma once

#include <string_view>
#include <vector>

#include "tracer/records/vocabulary.hpp"

namespace ampscope {

using Shape = std::vector<std::int64_t>;

/// Of an Operator's `shapes`.
std::vector<Shape> parse_shapes(std::string_view text);

/// Whether this function multiplies in kernels of its own, unless operators are seen to do so inside it.
bool is_known_to_hide_products(std::string_view name);

/// Two for each multiplication of one call. Attention's backward pass counts as twice its forward, a causal
/// mask saves nothing, and what a checkpoint computes again counts as 0. NaN if the shapes do not tell.
double flops_of(const Operator& call, const StringPool& strings);

}  // namespace ampscope
