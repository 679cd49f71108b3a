// With `schedule(repeat=3)`, PyTorch's profiler writes three files for each rank.
#pragma once

#include <optional>
#include <vector>

#include "tracer/import/formats.hpp"

namespace ampscope::import {

/// The sources of these PyTorch traces. Those of one process, with different steps, are read as one.
std::vector<Source> open_cycles(const std::vector<Input>& traces);

// A later cycle's place in time must be known before its events are read.

/// The trace's baseTimeNanoseconds, which may follow its events.
std::optional<Nanoseconds> base_time_of(const std::string& path);
/// When one of its steps began, without that base.
std::optional<Nanoseconds> step_time_in(const std::string& path);

}  // namespace ampscope::import
