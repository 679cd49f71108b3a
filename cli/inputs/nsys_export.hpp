#pragma once

#include <vector>

#include "tracer/import/formats.hpp"

namespace ampscope::cli {

/// Has nsys export a .nsys-rep to a temporary database, which lasts as long as the sources. Throws
/// InputError, with the command to run, if there is no nsys or it fails.
std::vector<Source> open_nsys_report(const import::Input& report);

}  // namespace ampscope::cli
