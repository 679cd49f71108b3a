#pragma once

#include "analyzers/model/run.hpp"

namespace ampscope {

struct Matching {
  std::vector<MatchColumn> columns;  ///< Beside Run::ranks.
  std::size_t count = 0;
};

/// Finds which collectives on different ranks are the same one: by group, operation and sequence number, and
/// without those by their times.
Matching match_collectives(const Run& run, QualityNotes& notes);

}  // namespace ampscope
