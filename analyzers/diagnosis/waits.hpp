// Which ranks have been in a collective for too long, and who is missing from it.
#pragma once

#include <memory>
#include <vector>

#include "analyzers/model/run.hpp"

namespace ampscope {

struct Wait {
  const Rank* rank = nullptr;
  Collective collective;
  Nanoseconds time = 0;
  /// Members of the group that never entered it. The waits in one collective share the list.
  std::shared_ptr<const std::vector<RankNumber>> absent;
};

/// For each rank, the first collective in which it has waited for over `limit` for a rank that never came,
/// or else the first that never ended.
std::vector<Wait> find_waits(const Run& run, Nanoseconds limit);

}  // namespace ampscope
