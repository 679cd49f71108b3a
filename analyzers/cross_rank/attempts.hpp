// The attempts of a job that was started again, by its launcher or under a new `record`.
#pragma once

#include "analyzers/process/reduction.hpp"

namespace ampscope {

struct Attempts {
  std::vector<std::vector<Rank>> earlier;  ///< Oldest first, and each by rank.
  std::vector<ReducedProcess> last;        ///< With every process that belongs to no attempt.
};

/// A process that failed before it trained counts as the rank that its launcher gave it.
Attempts split_attempts(std::vector<ReducedProcess> processes, QualityNotes& notes);

}  // namespace ampscope
