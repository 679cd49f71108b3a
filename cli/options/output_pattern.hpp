#pragma once

#include <string>
#include <string_view>

#include "cli/process/job_environment.hpp"

namespace ampscope::cli {

/// Expands %h (host), %p (this process), %r (the launcher's rank), %q{NAME} (a variable) and %%.
/// Throws InputError rather than let two ranks write to one name.
std::string expand_output_pattern(std::string_view pattern, const Environment& environment);

}  // namespace ampscope::cli
