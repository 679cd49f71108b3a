// The annotations that name their step, and so may be sent late.
#pragma once

#include "tracer/records/annotation.hpp"

namespace ampscope {

/// False if the mark is none of those, or lacks a field that it needs.
bool add_mark_of_step(ProcessWriter& writer, Nanoseconds time, const Annotation& annotation);

}  // namespace ampscope
