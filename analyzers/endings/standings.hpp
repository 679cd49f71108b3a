// Where each rank stood at the end, with its stack.
#pragma once

#include <set>

#include "analyzers/endings/job_end.hpp"
#include "analyzers/model/run.hpp"

namespace ampscope {

/// Whether a flight recorder or a watchdog says what the rank was waiting for.
bool has_dump(const Rank& rank);
bool has_failed(const Rank& rank);

/// The innermost phase, and the pause, that the rank was in at the end.
std::optional<Phase> phase_of(const Rank& rank);
std::optional<Pause> pause_of(const Rank& rank);

CollectiveName name_of(const Run& run, const Collective& collective);
CollectiveName name_of(const PendingCollective& pending);
bool needs_equal_sizes(CollectiveOp op);
/// Whether two ranks that make these calls at one place in a group fit together.
bool is_same_call(const CollectiveName& left, const CollectiveName& right);
RankStanding standing_of(const Run& run, const Rank& rank);

/// Empty when every rank finished all that it began.
std::vector<RankStanding> unfinished_standings(const Run& run);

/// Those with one of the `first` ranks come first, and then the rarest.
std::vector<RanksWithStack> group_by_stack(const std::vector<RankStanding>& standings,
                                           const std::set<RankNumber>& first = {});

}  // namespace ampscope
