#pragma once

#include <map>

#include "analyzers/run.hpp"

namespace ampscope {

/// Decides which processes are the run's ranks, numbers them and sorts them.
/// Throws InputError if two files claim one rank.
void settle_ranks(Run& run);

/// Leaves warm-up out of Step::steady: step 0, and the steps after it, at most 10 and at most half of
/// all, that take over 1.5 times the median.
void mark_steady_steps(Run& run);

/// The duration of each step on its slowest rank, by step number.
std::map<std::int64_t, Nanoseconds> slowest_durations(const Run& run, bool steady_only);

}  // namespace ampscope
