// Which recordings were made together, when the inputs hold a job that was launched more than once.
#pragma once

#include "analyzers/process/reduction.hpp"

namespace ampscope {

/// Of a traced process, in Unix time.
Interval life_of(const ReducedProcess* each);

bool has_failed(const ReducedProcess* each);

/// Loaders' workers inherit a rank's environment too, but never say that they are that rank.
bool names_its_rank(const ReducedProcess* each);

/// The processes of each launch, oldest first. There is at least one, and the last has all that `record` did
/// not make, such as logs.
std::vector<std::vector<ReducedProcess>> split_launches(std::vector<ReducedProcess> processes);

}  // namespace ampscope
