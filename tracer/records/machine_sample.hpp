// What `record` saw of the machine that a process ran on.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace ampscope {

/// Times and counts are those between `start` and `end`, in nanoseconds. What the machine does not tell is
/// missing.
struct MachineSample {
  using Amount = std::optional<std::int64_t>;

  std::int64_t start = 0;
  std::int64_t end = 0;

  /// Of the main thread and autograd's threads: on a core, and ready to run without one.
  Amount cpu_time;
  Amount cpu_wait;
  std::string rival;  ///< The name of the busiest other program on its cores, while it waited for one.
  Amount rival_pid;
  Amount cpu_throttled;  ///< By its cgroup's quota.
  Amount swap_faults;

  /// Over all the host's RDMA ports.
  Amount port_errors;
  Amount links_downed;
  std::string port;  ///< The one with the most of those.

  Amount gpu;          ///< NVML's index, which is nvidia-smi's.
  Amount gpu_clock;    ///< The mean in MHz, while it was not idle.
  Amount gpu_hot;      ///< How long its clocks were held down for its temperature.
  Amount gpu_braked;   ///< The same by the hardware, as for a failing power supply.
  Amount gpu_locked;   ///< The same by a setting.
  Amount gpu_capped;   ///< The same by its power limit.
  Amount power_limit;  ///< In mW.
  Amount pcie_width;
  Amount gpu_shared;  ///< How long a process that is not the job's computed on it too.
  Amount ecc_errors;  ///< Uncorrected.
  Amount xid;
  Amount gpu_lost;  ///< 1 once the driver cannot reach it.
};

}  // namespace ampscope
