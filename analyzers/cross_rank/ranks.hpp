// From processes to ranks.
#pragma once

#include "analyzers/process/reduction.hpp"

namespace ampscope {

/// Leaves out the processes that only look like ranks, such as a checkpoint's writer.
std::vector<ReducedProcess> without_helpers(std::vector<ReducedProcess> processes, QualityNotes& notes);

/// The processes that are the run's ranks, each with its number: the traced ones by number, then the logs.
/// Throws InputError if two traces claim one rank.
std::vector<ReducedProcess> number_ranks(std::vector<ReducedProcess> processes, QualityNotes& notes);

/// One Rank for each number, with all its sources.
std::vector<Rank> join_sources(std::vector<ReducedProcess> numbered);

std::optional<int> world_size_of(const std::vector<Rank>& ranks, QualityNotes& notes);

}  // namespace ampscope
