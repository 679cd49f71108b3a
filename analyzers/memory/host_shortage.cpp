#include <algorithm>
#include <csignal>

#include "analyzers/base/statistics.hpp"
#include "analyzers/memory/shortage.hpp"
#include "analyzers/model/thresholds.hpp"

namespace ampscope {

std::shared_ptr<const HostShortage> find_host_shortage(const JobEnd& end, std::span<const Rank> ranks) {
  if (!end.failure) return nullptr;
  const Ending& ending = end.failure->first.ending;
  const bool has_vanished =
      ending.exception.empty() && !ending.exit_code && ending.signal.value_or(SIGKILL) == SIGKILL;
  const bool may_be_killed = has_vanished && (end.cause == Cause::signal || end.cause == Cause::unknown);
  const auto rank = std::ranges::find(ranks, end.failure->first.rank, &Rank::number);
  if (rank == ranks.end() || rank->memory.host.empty() || !(end.cause == Cause::host_memory || may_be_killed))
    return nullptr;
  const HostMemory& last = rank->memory.host.back();
  HostShortage shortage{.last = last,
                        .was_near_limit = share(last.group_used.value_or(0), last.group_limit.value_or(0)) >=
                                          thresholds::kFullControlGroup};
  for (const MemoryPlace place : {MemoryPlace::process, MemoryPlace::workers}) {
    const std::optional<MemoryGrowth> growth = growth_before_the_end(*rank, place);
    const auto grown = [](const std::optional<MemoryGrowth>& each) {
      return each ? each->last - each->first : 0;
    };
    // A heap creeps up as it fragments, which explains nothing beside what the whole job holds.
    const std::int64_t all = last.resident.value_or(0) + last.workers_resident.value_or(0);
    if (grown(growth) > std::max(grown(shortage.growth), scaled_by(all, thresholds::kLeastGrowthShare)))
      shortage.growth = growth;
  }
  return std::make_shared<const HostShortage>(std::move(shortage));
}

}  // namespace ampscope
