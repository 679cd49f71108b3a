// The wait for data in a trace that does not mark it.
#pragma once

#include <vector>

#include "analyzers/process/process_trace.hpp"

namespace ampscope {

/// A loop that fetches a batch launches nothing until it copies that batch to the GPU. Gives those stretches
/// of the host's time, or nothing unless most steps have one.
IntervalSet find_unmarked_input(const ProcessTrace& trace, const std::vector<Step>& steps);

}  // namespace ampscope
