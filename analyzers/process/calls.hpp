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
/// Steps outside the windows of detail are then summarised. A process that has no such records comes through
/// as it is.
std::vector<Source> with_calls_read(std::vector<Source> sources);

/// The same for a run that comes in stretches of whole steps, each with a sink of its own. `shift` begins at
/// 0, and carries from one stretch to the next what the cuts have added to the job's step numbers.
std::unique_ptr<ProcessSink> reading_calls(std::unique_ptr<ProcessSink> next, const StringPool& strings,
                                           std::int64_t* shift);

}  // namespace ampscope
