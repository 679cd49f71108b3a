#pragma once

#include <optional>
#include <string>
#include <vector>

#include "analyzers/finding.hpp"
#include "analyzers/run.hpp"

namespace ampscope {

/// Where a rank stood when its recording ended.
struct RankStanding {
  int rank = 0;
  ProcessState state = ProcessState::finished;
  Nanoseconds still_for = 0;
  std::string last_collective;  ///< Empty if it began none.
  std::optional<std::int64_t> last_sequence;
  std::string open_ranges;  ///< Outermost first.
};

/// Empty when every rank finished all that it began.
std::vector<RankStanding> unfinished_standings(const Run& run);

/// A hang is a collective that some ranks have entered and others have not, for longer than 3 s and than
/// 10 median steps. Also reports ranks that gave one collective different sizes.
void add_hang_findings(const Run& run, std::optional<Nanoseconds> step_time, Findings& findings);

}  // namespace ampscope
