#pragma once

namespace ampscope::trainer {

/// Runs this program again as `ranks` ranks that meet on loopback, and forwards signals to them. When one
/// fails it stops the others. Returns the exit code of the one that failed, or 128 plus its signal.
int launch_local_ranks(int ranks, char** argv);

}  // namespace ampscope::trainer
