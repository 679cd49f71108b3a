#pragma once

#include "tracer/import/readers.hpp"

namespace ampscope::import {

/// PyTorch puts the rank at the end of a name that the user chooses. A dump itself does not hold it.
std::optional<int> rank_of_dump(const std::string& source);

}  // namespace ampscope::import
