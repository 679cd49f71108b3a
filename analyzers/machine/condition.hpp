// The state of a rank's machine over some of its steps, from the samples that `record` took.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "analyzers/model/run.hpp"

namespace ampscope {

/// What no sample tells is missing.
struct MachineCondition {
  Nanoseconds length = 0;  ///< Of the samples.
  /// Shares of that time.
  std::optional<double> cpu_time;
  std::optional<double> cpu_wait;
  std::optional<double> cpu_throttled;
  std::optional<double> gpu_hot;
  std::optional<double> gpu_braked;
  std::optional<double> gpu_locked;
  std::optional<double> gpu_capped;
  std::optional<double> gpu_shared;
  /// A second.
  std::optional<double> swap_faults;
  std::optional<double> port_errors;
  std::optional<double> links_downed;
  /// Means.
  std::optional<double> gpu_clock;
  std::optional<double> power_limit;
  std::optional<double> pcie_width;

  std::optional<std::int64_t> gpu;
  std::string rival;  ///< The one that it waited for the longest.
  std::optional<std::int64_t> rival_pid;
  std::string port;
};

/// Of the chosen samples among those that lie within the rank's steps after warm-up. Starting and ending keep
/// a machine busy in ways of their own.
MachineCondition condition_of(const Rank& rank, const std::function<bool(Interval)>& is_chosen);

/// Each figure is the lower median of theirs.
MachineCondition usual_condition(const std::vector<MachineCondition>& conditions);

}  // namespace ampscope
