// Waiting for the job under `record`.
#pragma once

#include <string>
#include <vector>

#include "cli/process/spawn.hpp"

namespace ampscope::cli {

/// Call before the job starts. The processes that it leaves behind become children of this one.
void adopt_orphans();

/// Sees that each signal reaches the job once, and returns its status from waitpid. `signals` holds all of
/// them.
int wait_for_job(pid_t job, const std::vector<std::string>& command, const HeldSignals& signals,
                 const std::string& spool);

/// Waits for the processes that the job left behind, for as long as any records to `spool` and no signal
/// comes.
void wait_for_orphans(const std::string& spool);

/// Returns the job's exit code, or dies of the signal that killed it, since a parent can tell the two apart.
int end_as_job_did(int status);

}  // namespace ampscope::cli
