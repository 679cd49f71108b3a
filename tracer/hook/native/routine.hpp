// Marks a step that makes the same calls as an earlier one, without entering the hook's Python.
// _routine.py says when and why, and _learning.py what each instruction means.
#pragma once

#include <span>

#include "python_abi.hpp"

namespace ampscope::shim {

std::span<PyMethodDef> routine_functions();

}  // namespace ampscope::shim
