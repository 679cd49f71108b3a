#pragma once

#include <string>
#include <vector>

#include "cli/process/job_environment.hpp"

namespace ampscope::cli {

struct ChildResult {
  int exit_code = 0;         ///< As a shell gives it.
  bool interrupted = false;  ///< This process was told to stop meanwhile, and passed that on.
};

/// Runs `command`, found on the PATH and with no shell, until it ends. Its output goes to the file `log`.
/// After `timeout_seconds`, if that is above 0, it is sent SIGTERM, and ten seconds later SIGKILL.
/// Throws InputError if it cannot be started.
ChildResult run_child(const std::vector<std::string>& command, const Environment& environment,
                      const std::string& log, double timeout_seconds = 0);

}  // namespace ampscope::cli
