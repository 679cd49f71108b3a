#include <algorithm>
#include <map>

#include "analyzers/diagnosis/diagnoses.hpp"
#include "analyzers/endings/standings.hpp"

namespace ampscope {
namespace {

/// A mismatch that hangs leaves collectives that never ended, and those have no match.
Findings mismatch_among_pending(const Run& run) {
  constexpr std::size_t kMostPending = 1000;
  std::map<std::tuple<StringId, CollectiveOp, std::int64_t>, RanksInCollective> first_seen;
  for (const Rank& rank : run.traced_ranks()) {
    const std::size_t count = rank.collectives.size();
    for (std::size_t back = 1; back <= std::min(count, kMostPending); ++back) {
      const Collective each = rank.collectives[count - back];
      if (each.measured()) break;
      if (!needs_equal_sizes(each.op) || !each.sequence || !each.bytes || each.group == kNoString) continue;
      const RanksInCollective own{{rank.number}, name_of(run, each)};
      const RanksInCollective& first =
          first_seen.try_emplace({each.group, each.op, *each.sequence}, own).first->second;
      if (first.collective.bytes != each.bytes)
        return {{.id = FindingId::collective_mismatch, .details = SizeMismatch{first, own}}};
    }
  }
  return {};
}

}  // namespace

Findings find_size_mismatch(const Figures& figures) {
  const Run& run = figures.run;
  const auto is_at_fault = [](const Match& match) {
    return match.sizes_differ && needs_equal_sizes(match.op);
  };
  std::size_t faulty = 0;
  while (faulty < run.matches.size() && !is_at_fault(run.matches[faulty])) ++faulty;
  if (faulty == run.matches.size()) return mismatch_among_pending(run);

  std::optional<RanksInCollective> first;
  for (const Rank& rank : run.ranks) {
    for (std::size_t index = 0; index < rank.collectives.size(); ++index) {
      if (rank.collectives.matches()[index] != MatchIndex(faulty)) continue;
      const RanksInCollective own{{rank.number}, name_of(run, rank.collectives[index])};
      if (!own.collective.bytes) continue;
      if (!first) first = own;
      if (own.collective.bytes != first->collective.bytes)
        return {{.id = FindingId::collective_mismatch, .details = SizeMismatch{*first, own}}};
    }
  }
  return {};
}

}  // namespace ampscope
