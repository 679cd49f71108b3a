// The three ways in which a call comes to its probe. core/patching.py says which target gets which.
#pragma once

#include <span>

#include "python_abi.hpp"

namespace ampscope::shim {

std::span<PyMethodDef> stand_in_functions();

}  // namespace ampscope::shim
