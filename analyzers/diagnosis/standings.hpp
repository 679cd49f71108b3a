#pragma once

#include "analyzers/diagnosis/details/across_ranks.hpp"
#include "analyzers/model/run.hpp"

namespace ampscope {

/// On the rank's own clock.
Nanoseconds last_seen(const Rank& rank);

CollectiveName name_of(const Run& run, const Collective& collective);
RankStanding standing_of(const Run& run, const Rank& rank);

/// Empty when every rank finished all that it began.
std::vector<RankStanding> unfinished_standings(const Run& run);

}  // namespace ampscope
