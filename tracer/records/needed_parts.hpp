// Which parts of a long recording have to be read for --steps or --last.
#pragma once

#include <span>
#include <vector>

#include "tracer/records/process_writer.hpp"

namespace ampscope {

/// The steps whose records a part holds, up to and not including `end`.
struct StoredSteps {
  std::int64_t first = 0;
  std::int64_t end = 0;
  bool is_detail = false;  ///< If not, it holds the steps themselves.
};

struct NeededParts {
  std::vector<bool> parts;
  std::int64_t steps_passed_over = 0;

  void note_the_rest(ProcessWriter& writer) const;
};

/// Takes one process's parts, those of each kind in the order of time. The first and the last steps are
/// always read, since they say which steps there are to choose from.
NeededParts parts_needed_for(const StepWindow& wanted, std::span<const StoredSteps> parts);

}  // namespace ampscope
