// The counters in /proc and /sys that tell what keeps a process from running. All only rise.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace ampscope::cli {

struct ThreadTimes {
  std::int64_t running = 0;  ///< In nanoseconds.
  std::int64_t waiting = 0;
};

/// The main thread and autograd's, which between them launch all of a step's work.
std::vector<std::int64_t> training_threads(std::int64_t pid);
std::optional<ThreadTimes> times_of_thread(std::int64_t pid, std::int64_t thread);

/// The cpu.stat of the process's cgroup, and of each one above it.
std::vector<std::string> cpu_stat_files(std::int64_t pid);
/// In nanoseconds. Nothing if none of them has a quota's counter.
std::optional<std::int64_t> throttled_time(const std::vector<std::string>& files);

/// How many processes of this one's cgroup the kernel has ever killed for lack of memory. Nothing where the
/// kernel does not say.
std::optional<std::int64_t> count_memory_kills();

struct ProcessStatus {
  std::string name;
  std::int64_t major_faults = 0;
  std::int64_t ticks = 0;  ///< On a core.
  int core = 0;            ///< Where it last ran.
};

/// Nothing once the process has ended.
std::optional<ProcessStatus> status_of(std::int64_t pid);
/// By pid.
std::map<std::int64_t, ProcessStatus> all_processes();

/// Of the whole machine.
std::optional<std::int64_t> pages_swapped_in();

struct PortCounters {
  std::int64_t errors = 0;
  std::int64_t downs = 0;
};

/// The RDMA ports that are up, named as NCCL does: "mlx5_0:1".
std::vector<std::string> active_rdma_ports();
PortCounters counters_of_port(const std::string& port);

}  // namespace ampscope::cli
