// Reads tensors in host memory for --locate-overflow, through their Python attributes.
#pragma once

#include <span>

#include "python_abi.hpp"

namespace ampscope::shim {

std::span<PyMethodDef> reading_functions();

}  // namespace ampscope::shim
