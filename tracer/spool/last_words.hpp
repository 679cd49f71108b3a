// What a process could not say through NVTX: its stacks in a crash or under a held GIL, and the signal that
// killed it. They are text, in a spool file beside its events: see docs/reference/spool-format.md.
#pragma once

#include <string>
#include <vector>

#include "tracer/records/records.hpp"

namespace ampscope::spool {

inline constexpr std::string_view kLastWordsSuffix = ".last";

/// The last signal and the last stack. Nothing if the process has no such file.
std::vector<Record> read_last_words(const std::string& spool, const std::string& host, std::int64_t pid);

/// For the parent of a process on this machine. It does nothing if the process recorded nothing.
void note_killed(const std::string& spool, std::int64_t pid, int signal);

/// Once the job has ended: how many processes of its cgroup the kernel has killed for lack of memory
/// meanwhile.
void note_memory_kills(const std::string& spool, std::int64_t kills);

}  // namespace ampscope::spool
