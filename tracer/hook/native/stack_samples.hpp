// Samples of the training thread's Python stack, in the steps that have detail.
//
// No signal is used, since one would interrupt the job's system calls. A thread of the hook's sleeps without
// the GIL, takes it, and reads the frames. None of that is Python, so the job cannot run in between.
#pragma once

#include <span>

#include "python_abi.hpp"

namespace ampscope::shim {

/// On a few steps, marks the stack of this thread, which is about to call a collective.
void mark_caller_of_collective();

std::span<PyMethodDef> stack_sample_functions();

}  // namespace ampscope::shim
