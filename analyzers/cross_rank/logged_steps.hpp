// The steps of a run that has only logs.
#pragma once

#include <span>

#include "analyzers/model/run.hpp"

namespace ampscope {

/// The logs that follow each other through the run, as those of a job that was resumed do. Of several that
/// tell of the same steps it is the one with the most `weight`.
std::vector<const Log*> successive_logs(std::span<const Rank> ranks, std::size_t (*weight)(const Log&));

/// If no rank is traced, the first gets the steps that the logs show. A step with no time is `cut_short`.
std::vector<Rank> with_logged_steps(std::vector<Rank> ranks, QualityNotes& notes);

}  // namespace ampscope
