// Sends and receives that have no sequence number.
#pragma once

#include "analyzers/cross_rank/matching.hpp"

namespace ampscope {

/// Kernels that say nothing of their operation are messages between stages if the ranks run unequal numbers
/// of them in every step, since all ranks of a collective run it alike. Gives the ranks with those named so.
std::vector<Rank> with_unnamed_messages(std::vector<Rank> ranks);

/// Adds their matches to those that the ranks have, of which there are `match_count`: by their order where
/// they name their peer, and else by the moment at which both ends finish. It needs the ranks' clocks.
Matching match_messages(const Run& run, std::size_t match_count, QualityNotes& notes);

}  // namespace ampscope
