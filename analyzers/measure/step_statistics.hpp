#pragma once

#include <optional>
#include <vector>

#include "analyzers/base/statistics.hpp"
#include "analyzers/measure/windows.hpp"

namespace ampscope {

/// Over steady steps. The means add up to the mean duration.
struct SplitStatistics {
  std::int64_t steps = 0;
  Distribution duration;
  Distribution compute;
  Distribution exposed_comm;
  Distribution exposed_copy;
  Distribution idle;
  Distribution overlapped;
};

struct StepSummary {
  StepSource source = StepSource::none;
  std::int64_t steps = 0;
  std::int64_t warm_up = 0;
  std::int64_t sampled = 0;              ///< By the hook, after warm-up. They are left out too.
  std::optional<Distribution> duration;  ///< Of the slowest rank, over steady steps.
  std::optional<SplitStatistics> split;  ///< Over the steady steps of all ranks.
  /// Samples of applied steps, over the time of all steady steps.
  std::optional<double> useful_samples_per_second;
  Windows windows;
  /// Among the steps with detail, if there are any.
  std::optional<std::int64_t> typical_step;
  std::optional<std::int64_t> worst_step;

  std::optional<Nanoseconds> step_time() const {
    return duration ? std::optional(duration->p50) : std::nullopt;
  }
};

std::optional<SplitStatistics> split_statistics(const Rank& rank, const Lane& lane);
/// Over a GPU's steady steps. Nothing if its launches were not recorded.
std::optional<Distribution> idle_time(const Rank& rank, const Lane& lane, IdleCause cause);
StepSummary summarize_steps(const Run& run);

}  // namespace ampscope
