#pragma once

#include "analyzers/process/reduction.hpp"

namespace ampscope {

/// The groups that the ranks' collectives name, with what any rank says of them. `numbered` is by rank.
std::map<StringId, ProcessGroup> find_groups(const std::vector<ReducedProcess>& numbered,
                                             StringPool& strings);

}  // namespace ampscope
