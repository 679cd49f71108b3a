// What is known of a process's machine. It is text, in files beside the process's events: see
// docs/reference/spool-format.md.
#pragma once

#include <string>
#include <vector>

#include "tracer/records/process_writer.hpp"

namespace ampscope::spool {

inline constexpr std::string_view kMachineSuffix = ".machine";
inline constexpr std::string_view kNcclLogSuffix = ".nccl";
inline constexpr std::string_view kGpuSuffix = ".gpu";

/// These two are for `record`. `events` is the path of the process's own file.
void append_sample(const std::string& events, const MachineSample& sample);
void append_active_ports(const std::string& events, const std::vector<std::string>& ports);

/// The UUID of the GPU that the hook says the process trains on. Empty if it has not said.
std::string announced_gpu(const std::string& spool, const std::string& host, std::int64_t pid);

/// Sends the samples, and NCCL's log. With `only_recent`, it sends the last few minutes' samples alone.
void send_machine_files(const std::string& events, bool only_recent, ProcessWriter& writer);

}  // namespace ampscope::spool
