// Pairs the collectives of two ranks that have no sequence numbers, whatever their clocks say.
#pragma once

#include <utility>
#include <vector>

#include "analyzers/run.hpp"

namespace ampscope {

/// Some of a rank's collectives, as indices, by their end.
struct CollectiveList {
  const Rank* rank = nullptr;
  std::vector<int> indices;

  const Collective& operator[](std::size_t position) const {
    return rank->collectives[static_cast<std::size_t>(indices[position])];
  }
  std::size_t size() const { return indices.size(); }
};

/// The same moment on two clocks.
struct ClockSample {
  Nanoseconds reference = 0;
  Nanoseconds own = 0;
};

/// A robust line through the samples, which are not empty.
ClockFit fit_clock(std::vector<ClockSample> samples);

/// Positions in `reference` and in `other`. All ranks leave a collective at nearly one moment, so a pair
/// is two like collectives that overlap and whose ends are each other's nearest. The clocks' difference
/// is the one under which the ends agree best.
std::vector<std::pair<std::size_t, std::size_t>> align(const CollectiveList& reference,
                                                       const CollectiveList& other);

}  // namespace ampscope
