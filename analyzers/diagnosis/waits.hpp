// Which ranks have been in a collective for too long, and who is missing from it.
#pragma once

#include <memory>
#include <vector>

#include "analyzers/diagnosis/details/stopped.hpp"
#include "analyzers/model/run.hpp"

namespace ampscope {

/// The waits in one collective share their lists.
using SharedRanks = std::shared_ptr<const std::vector<RankNumber>>;

struct Wait {
  const Rank* rank = nullptr;
  CollectiveName collective;
  std::optional<int> group_size;
  std::optional<Nanoseconds> time;
  std::optional<std::int64_t> step;
  SharedRanks absent;  ///< Members of the group that never entered it.
  SharedRanks
      finished;  ///< Members that completed it, which they could not have without this rank. May be null.
  SharedRanks silent;  ///< Members of which no input tells. May be null.
};

/// For each traced rank, the first collective in which it has waited for over `limit` for a rank that never
/// came, or else the first that never ended.
std::vector<Wait> find_waits(const Run& run, Nanoseconds limit);

/// For each rank with a dump or a watchdog's lines, the first collective that had not completed.
std::vector<Wait> find_dumped_waits(const Run& run);

}  // namespace ampscope
