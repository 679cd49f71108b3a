// Reduces the steps outside the windows of detail to a few records each, however many micro-batches they
// have.
#pragma once

#include "tracer/records/sink.hpp"

namespace ampscope {

/// Takes records whose steps have been cut and whose calls have been read. In a step without detail, the
/// ranges of the phases become one StepTimes, the batches of an evaluation become one range, and the calls
/// are left out. Everything else comes through as it is.
std::unique_ptr<ProcessSink> summarising(std::unique_ptr<ProcessSink> next, const StringPool& strings);

}  // namespace ampscope
