// The phase that each thread is in. A phase inside another, such as a closure's forward pass, interrupts it.
#pragma once

#include <span>
#include <string_view>

#include "python_abi.hpp"

namespace ampscope::shim {

/// A phase whose name is in parentheses has no range.
void begin_phase(std::string_view name);
void end_phase();

std::span<PyMethodDef> phase_functions();

}  // namespace ampscope::shim
