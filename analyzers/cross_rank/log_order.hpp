// Which logs are of one launch of a job, and which launch came first.
#pragma once

#include <span>

#include "analyzers/model/run.hpp"

namespace ampscope {

inline constexpr std::int64_t kLargestStep = std::int64_t{1} << 53;

inline bool is_step(std::optional<std::int64_t> number) {
  return number > -kLargestStep && number < kLargestStep;
}

/// The logs that follow each other through the run, as those of a job that was resumed do. Of several that
/// tell of the same steps it is the one with the most `weight`.
std::vector<const Log*> successive_logs(std::span<const Rank> ranks, std::size_t (*weight)(const Log&));

/// All logs, with those that have no steps. The earliest launch comes first.
std::vector<std::vector<const Log*>> logs_by_launch(std::span<const Rank> ranks);

}  // namespace ampscope
