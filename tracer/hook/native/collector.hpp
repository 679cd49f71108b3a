// A range for each of Python's garbage collections.
//
// The callback cannot be Python. It would be the first Python to run after a collection, so a signal that
// came meanwhile would be handled in it, and the collector drops whatever a callback raises.
#pragma once

#include <span>

#include "python_abi.hpp"

namespace ampscope::shim {

std::span<PyMethodDef> collector_functions();

}  // namespace ampscope::shim
