// Each rank's clock against the first rank's, from the ends of the collectives that they ran together.
#pragma once

#include <vector>

#include "analyzers/model/rank.hpp"

namespace ampscope {

/// The same moment on two clocks.
struct ClockSample {
  Nanoseconds reference = 0;
  Nanoseconds own = 0;
};

/// A robust line through the samples, which are not empty.
ClockFit fit_clock(std::vector<ClockSample> samples);

/// One for each rank. The ranks' collectives have their matches, of which there are `match_count`.
std::vector<ClockFit> fit_clocks(const std::vector<Rank>& ranks, std::size_t match_count);

}  // namespace ampscope
