#pragma once

#include "analyzers/model/run.hpp"

namespace ampscope {

/// The size, group and transfer time of each of the run's `count` matches. The ranks have their matches and
/// their clocks.
PackedList<Match> match_facts(const Run& run, std::size_t count, QualityNotes& notes);

}  // namespace ampscope
