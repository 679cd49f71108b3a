#pragma once

#include <span>
#include <vector>

#include "tracer/records/records.hpp"

namespace ampscope {

/// The places, in order, from which on the median time differs lastingly by this factor or more.
std::vector<std::size_t> find_pace_changes(std::span<const Nanoseconds> times, double factor);

}  // namespace ampscope
