// Which configurations a sweep goes on with.
#pragma once

#include "analyzers/compare/scale.hpp"

namespace ampscope {

enum class Standing {
  open,      ///< It needs more rounds.
  decided,   ///< It has a verdict, and may be the best, so it runs while others are open.
  dropped,   ///< It has a verdict, and is clearly worse than another.
  unjudged,  ///< No number of rounds would give it a verdict: it has no cost.
};

/// One for each contender, all of which have runs. The baseline is `decided`, since every round needs it.
std::vector<Standing> standings_of(const std::vector<Contender>& contenders, const Judging& judging);

}  // namespace ampscope
