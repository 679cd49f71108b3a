// Running the job under `record`.
#pragma once

#include <string>
#include <vector>

#include "cli/process/job_environment.hpp"

namespace ampscope::cli {

/// Runs `command`, passes it the signals sent to this process, and returns its exit code as a shell would.
/// Then waits for the processes that it left behind, for as long as any records to `spool` and no
/// signal comes. `spool` may be empty. Throws InputError if the command cannot be started.
int run_job(const std::vector<std::string>& command, const Environment& environment,
            const std::string& spool);

}  // namespace ampscope::cli
