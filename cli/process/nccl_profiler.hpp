// A site's own NCCL profiler. NCCL loads one, and NCCL_PROFILER_PLUGIN beats every other way to choose it.
#pragma once

#include <optional>
#include <string>

#include "cli/process/job_environment.hpp"

namespace ampscope::cli {

/// The file that gives NCCL a profiler while that variable is not set: a configuration file, the default
/// library, or a network plugin that is a profiler too. Nothing is loaded to find out.
std::optional<std::string> find_sites_nccl_profiler(const Environment& environment);

}  // namespace ampscope::cli
