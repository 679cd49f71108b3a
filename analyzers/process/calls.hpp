// Says what the calls mean that a job or a profiler wrote down.
//
// This comes between a source and every sink, so that a database, a timeline and a report show the same
// steps. The calls are passed on as well. When a database is read, they are judged anew.
#pragma once

#include <vector>

#include "tracer/records/sink.hpp"

namespace ampscope {

/// Sources whose steps are cut from their UpdateCalls, with every record in its final step. Their ModelCalls
/// also give ranges `forward` and `evaluation` and each step's batches, and their Operators give FLOPs.
/// A process that has no such records comes through as it is.
std::vector<Source> with_calls_read(std::vector<Source> sources);

}  // namespace ampscope
