// Pairs the collectives of two ranks that have no sequence numbers, whatever their clocks say.
#pragma once

#include <utility>
#include <vector>

#include "analyzers/model/rank.hpp"

namespace ampscope {

/// Some of a rank's collectives, unpacked, by their end.
struct CollectiveList {
  struct Entry {
    Interval time;
    std::optional<std::int64_t> bytes;
    std::optional<int> ranks;
    std::optional<StepIndex> step;
    CollectiveOp op = CollectiveOp::unknown;
    std::uint32_t index = 0;  ///< Among all of the rank's.
  };

  CollectiveList(const Rank& owner, const std::vector<std::uint32_t>& indices);

  const Entry& operator[](std::size_t position) const { return entries[position]; }
  std::size_t size() const { return entries.size(); }

  const Rank* rank;
  std::vector<Entry> entries;
};

/// Positions in `reference` and in `other`. All ranks leave a collective at nearly one moment, so a pair
/// is two like collectives that overlap and whose ends are each other's nearest. The clocks' difference
/// is the one under which the ends agree best.
std::vector<std::pair<std::size_t, std::size_t>> align(const CollectiveList& reference,
                                                       const CollectiveList& other);

}  // namespace ampscope
