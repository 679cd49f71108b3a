#include <algorithm>
#include <map>
#include <set>

#include "analyzers/diagnosis/diagnoses.hpp"
#include "analyzers/diagnosis/standings.hpp"
#include "analyzers/diagnosis/waits.hpp"

namespace ampscope {
namespace {

/// The ranks by what they are waiting in, the fewest first.
std::vector<RanksInCollective> by_collective(const Run& run, const std::vector<Wait>& waits) {
  std::map<std::tuple<StringId, CollectiveOp, std::optional<std::int64_t>, std::optional<std::int64_t>>,
           RanksInCollective>
      found;
  for (const Wait& wait : waits) {
    const Collective& each = wait.collective;
    RanksInCollective& entry = found[{each.group, each.op, each.sequence,
                                      each.op == CollectiveOp::alltoall ? std::nullopt : each.bytes}];
    entry.collective = name_of(run, each);
    entry.ranks.push_back(wait.rank->number);
  }
  std::vector<RanksInCollective> sorted;
  sorted.reserve(found.size());
  for (auto& [key, entry] : found) sorted.push_back(std::move(entry));
  std::ranges::sort(sorted, {}, [](const RanksInCollective& each) {
    return std::pair(each.ranks.size(), each.ranks.front());
  });
  return sorted;
}

/// A rank that is absent because it waits elsewhere is not the cause.
std::set<RankNumber> absent_without_excuse(const std::vector<Wait>& waits) {
  std::set<const std::vector<RankNumber>*> lists;
  for (const Wait& wait : waits) lists.insert(wait.absent.get());
  std::set<RankNumber> absent;
  for (const auto* list : lists) absent.insert(list->begin(), list->end());
  for (const Wait& wait : waits) absent.erase(wait.rank->number);
  return absent;
}

std::vector<RankStanding> first_standings(const Run& run, const std::set<RankNumber>& blamed) {
  constexpr std::size_t kMost = 8;
  std::vector<RankStanding> standings = unfinished_standings(run);
  std::ranges::stable_sort(standings, {},
                           [&](const RankStanding& each) { return !blamed.contains(each.rank); });
  standings.resize(std::min(standings.size(), kMost));
  return standings;
}

std::optional<std::int64_t> step_of(const Wait& wait) {
  if (wait.collective.step) return (*wait.rank)[*wait.collective.step].number;
  // The step that hangs has not ended, so it is not among the rank's steps.
  std::optional<std::int64_t> step;
  for (const OpenRange& range : wait.rank->open_ranges) step = range.step ? range.step : step;
  return step;
}

std::optional<Phase> phase_of(const Rank& rank) {
  std::optional<Phase> phase = rank.has_phases ? std::optional(Phase::outside) : std::nullopt;
  for (const OpenRange& range : rank.open_ranges) phase = range.phase ? range.phase : phase;
  return phase;
}

Finding ranks_never_came(const Run& run, const std::vector<Wait>& waits, const std::set<RankNumber>& absent) {
  const Rank& behind = *run.find_traced(*absent.begin());
  const Wait& blocked = *std::ranges::find_if(
      waits, [&](const Wait& wait) { return std::ranges::count(*wait.absent, behind.number) > 0; });
  const Process& process = *behind.traced;
  const bool has_ended = last_seen(behind) + process.clock_offset + blocked.time / 2 <
                             last_seen(*blocked.rank) + blocked.rank->traced->clock_offset &&
                         process.host == blocked.rank->traced->host;
  return {
      .id = FindingId::hang,
      .rank = behind.number,
      .ranks = {absent.begin(), absent.end()},
      .phase = phase_of(behind),
      .details = RanksNeverCame{.absent = {{absent.begin(), absent.end()}, name_of(run, blocked.collective)},
                                .waited = blocked.time,
                                .first_absent = standing_of(run, behind),
                                .has_ended = has_ended,
                                .host = process.host,
                                .pid = process.pid,
                                .standings = first_standings(run, absent)}};
}

Finding nobody_is_absent(const Run& run, const std::vector<Wait>& waits, const Wait& longest) {
  const std::vector<RanksInCollective> sides = by_collective(run, waits);
  if (sides.size() == 1) {
    const std::optional<int> size = longest.collective.ranks;
    return {.id = FindingId::hang,
            .details = CollectiveNeverEnds{sides[0], longest.time,
                                           size ? std::optional(*size <= std::ssize(waits)) : std::nullopt,
                                           first_standings(run, {})}};
  }
  std::set<RankNumber> odd;
  if (sides[0].ranks.size() < sides[1].ranks.size()) odd.insert(sides[0].ranks.front());
  return {.id = FindingId::hang,
          .rank = odd.empty() ? std::nullopt : std::optional(*odd.begin()),
          .details =
              RanksInOtherCollectives{sides.front(), sides.back(), longest.time, first_standings(run, odd)}};
}

bool needs_equal_sizes(CollectiveOp op) {
  return op == CollectiveOp::allreduce || op == CollectiveOp::broadcast || op == CollectiveOp::reduce;
}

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

Findings find_hang(const Figures& figures) {
  constexpr Nanoseconds kShortestHang = 3'000'000'000;
  const Run& run = figures.run;
  const std::vector<Wait> waits =
      find_waits(run, std::max(kShortestHang, 10 * figures.summary.step_time().value_or(0)));
  if (waits.empty()) return {};
  const Wait& longest = *std::ranges::max_element(waits, {}, &Wait::time);
  const std::set<RankNumber> absent = absent_without_excuse(waits);
  Finding finding =
      absent.empty() ? nobody_is_absent(run, waits, longest) : ranks_never_came(run, waits, absent);
  finding.step = step_of(longest);
  return {finding};
}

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
