#include "analyzers/diagnosis/standings.hpp"

#include <algorithm>

namespace ampscope {

Nanoseconds last_seen(const Rank& rank) {
  return std::max(rank.span.value_or(Interval{}).end, rank.process().last_alive.value_or(0));
}

CollectiveName name_of(const Run& run, const Collective& collective) {
  return {collective.op, collective.sequence, collective.bytes, run.text(collective.group)};
}

RankStanding standing_of(const Run& run, const Rank& rank) {
  RankStanding standing{rank.number, rank.process().state, last_seen(rank) - rank.last_progress};
  if (!rank.collectives.empty()) standing.last_collective = name_of(run, rank.collectives.back());
  for (const OpenRange& range : rank.open_ranges) standing.open_ranges.push_back(range.name);
  return standing;
}

std::vector<RankStanding> unfinished_standings(const Run& run) {
  const auto unfinished = [](const Rank& rank) {
    return rank.traced->state != ProcessState::finished || !rank.open_ranges.empty() ||
           std::ranges::any_of(rank.collectives, &Collective::open);
  };
  std::vector<RankStanding> standings;
  if (std::ranges::none_of(run.traced_ranks(), unfinished)) return standings;
  for (const Rank& rank : run.traced_ranks()) standings.push_back(standing_of(run, rank));
  return standings;
}

}  // namespace ampscope
