#include "analyzers/cross_rank/alignment.hpp"

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <map>

#include "analyzers/base/statistics.hpp"
#include "analyzers/cross_rank/clocks.hpp"

namespace ampscope {
namespace {

using Pairs = std::vector<std::pair<std::size_t, std::size_t>>;

bool alike(const CollectiveList::Entry& left, const CollectiveList::Entry& right) {
  if (left.op != right.op) return left.op == CollectiveOp::unknown || right.op == CollectiveOp::unknown;
  if (left.ranks && right.ranks && left.ranks != right.ranks) return false;
  // Ranks may send different amounts in an all-to-all.
  return left.op == CollectiveOp::alltoall || !left.bytes || !right.bytes || left.bytes == right.bytes;
}

/// For each of `from`, the position in `to` of the like collective whose end is nearest.
std::vector<std::optional<std::size_t>> nearest(const CollectiveList& from, const ClockFit& from_clock,
                                                const CollectiveList& to, const ClockFit& to_clock) {
  constexpr std::size_t kNeighbours = 4;
  std::vector<std::optional<std::size_t>> result(from.size());
  std::size_t cursor = 0;
  for (std::size_t position = 0; position < from.size(); ++position) {
    const Nanoseconds end = from_clock.aligned(from[position].time.end);
    while (cursor < to.size() && to_clock.aligned(to[cursor].time.end) < end) ++cursor;
    Nanoseconds best = std::numeric_limits<Nanoseconds>::max();
    for (std::size_t near = cursor - std::min(cursor, kNeighbours);
         near < std::min(to.size(), cursor + kNeighbours); ++near) {
      const Nanoseconds distance = std::abs(to_clock.aligned(to[near].time.end) - end);
      if (distance < best && alike(from[position], to[near])) {
        best = distance;
        result[position] = near;
      }
    }
  }
  return result;
}

/// Of two collectives that end within a moment, the nearer end may be the wrong one's. That shows as one
/// pair out of line with the pairs on both sides of it.
void bring_into_line(const CollectiveList& reference, const CollectiveList& other, Pairs& pairs) {
  constexpr Nanoseconds kMoment = 1'000'000;
  for (std::size_t index = 1; index + 1 < pairs.size(); ++index) {
    const auto before = pairs[index - 1];
    const auto after = pairs[index + 1];
    if (after.first - before.first != after.second - before.second) continue;
    auto& [left, right] = pairs[index];
    const std::size_t in_line = before.second + (left - before.first);
    if (alike(reference[left], other[in_line]) &&
        std::abs(other[in_line].time.end - other[right].time.end) < kMoment) {
      right = in_line;
    }
  }
}

bool overlap(Interval reference, Interval other, const ClockFit& clock) {
  // The clocks are never known better than this, and a small broadcast is shorter.
  constexpr Nanoseconds kSlack = 20'000;
  return clock.aligned(other.start) <= reference.end + kSlack &&
         reference.start <= clock.aligned(other.end) + kSlack;
}

Pairs pair_up(const CollectiveList& reference, const CollectiveList& other, const ClockFit& clock) {
  const auto forward = nearest(reference, {}, other, clock);
  const auto backward = nearest(other, clock, reference, {});
  Pairs pairs;
  for (std::size_t position = 0; position < reference.size(); ++position) {
    if (!forward[position] || backward[*forward[position]] != position) continue;
    if (overlap(reference[position].time, other[*forward[position]].time, clock))
      pairs.emplace_back(position, *forward[position]);
  }
  return pairs;
}

std::optional<std::int64_t> step_number(const CollectiveList& list, std::size_t position) {
  const auto step = list[position].step;
  return step ? std::optional((*list.rank)[*step].number) : std::nullopt;
}

/// The root of a broadcast may be done before another rank begins, and a busy host notes an end late. Such
/// collectives are paired by their place, where both ranks have the same ones between two pairs. Before the
/// first pair and after the last, those that hold up all ranks must also lie in the same step.
Pairs with_gaps_filled(const CollectiveList& reference, const CollectiveList& other, Pairs pairs) {
  Pairs filled;
  std::pair<std::size_t, std::size_t> from;
  const auto fill = [&](std::pair<std::size_t, std::size_t> until, bool bounded) {
    if (until.second < from.second || until.first - from.first != until.second - from.second) return;
    Pairs gap;
    for (auto at = from; at.first < until.first; ++at.first, ++at.second) {
      const auto step = step_number(reference, at.first);
      const bool has_place = bounded || !synchronises_ranks(reference[at.first].op) ||
                             (step && step == step_number(other, at.second));
      if (!has_place || !alike(reference[at.first], other[at.second])) return;
      gap.push_back(at);
    }
    filled.insert(filled.end(), gap.begin(), gap.end());
  };
  // Collectives that are in flight together may end in another order on each rank, and have no places.
  if (pairs.empty() || !std::ranges::is_sorted(pairs, {}, &Pairs::value_type::second)) return pairs;
  bring_into_line(reference, other, pairs);
  for (const auto& pair : pairs) {
    fill(pair, &pair != pairs.data());
    filled.push_back(pair);
    from = {pair.first + 1, pair.second + 1};
  }
  fill({reference.size(), other.size()}, false);
  return filled;
}

/// Every collective with the one at its place, if kinds, steps and the hosts' clocks all allow that. A busy
/// host scatters the ends by more than lies between them, and a few may then fit a wrong offset better by
/// chance.
Pairs pairs_by_place(const CollectiveList& reference, const CollectiveList& other, const ClockFit& clock) {
  if (reference.size() != other.size()) return {};
  Pairs pairs;
  for (std::size_t place = 0; place < reference.size(); ++place) {
    const auto step = step_number(reference, place);
    if (!step || step != step_number(other, place) || !alike(reference[place], other[place])) return {};
    if (synchronises_ranks(reference[place].op) && !overlap(reference[place].time, other[place].time, clock))
      return {};
    pairs.emplace_back(place, place);
  }
  return pairs;
}

/// The clocks' difference by the last collective of the steps that both ranks have.
std::optional<Nanoseconds> offset_by_steps(const CollectiveList& reference, const CollectiveList& other) {
  const auto last_ends = [](const CollectiveList& list) {
    std::map<std::int64_t, Nanoseconds> ends;
    for (std::size_t position = 0; position < list.size(); ++position) {
      if (const auto step = step_number(list, position)) ends[*step] = list[position].time.end;
    }
    return ends;
  };
  const auto reference_ends = last_ends(reference);
  std::vector<Nanoseconds> offsets;
  for (const auto& [step, end] : last_ends(other)) {
    if (const auto found = reference_ends.find(step); found != reference_ends.end())
      offsets.push_back(end - found->second);
  }
  // A capture's last step is often cut off, at another collective on each rank.
  if (offsets.size() > 1) offsets.pop_back();
  if (offsets.empty()) return std::nullopt;
  std::ranges::sort(offsets);
  return offsets[offsets.size() / 2];
}

struct Attempt {
  Pairs pairs;
  double agreement = 0;
};

Attempt try_offset(const CollectiveList& reference, const CollectiveList& other, Nanoseconds offset,
                   double tolerance) {
  Attempt attempt{pair_up(reference, other, {.offset = offset})};
  std::vector<ClockSample> samples;
  for (const auto& [left, right] : attempt.pairs) {
    if (synchronises_ranks(reference[left].op))
      samples.push_back({reference[left].time.end, other[right].time.end});
  }
  const ClockFit clock = samples.empty() ? ClockFit{.offset = offset} : fit_clock(std::move(samples));
  attempt.pairs = pair_up(reference, other, clock);
  for (const auto& [left, right] : attempt.pairs) {
    const Nanoseconds distance = std::abs(clock.aligned(other[right].time.end) - reference[left].time.end);
    attempt.agreement += tolerance / (tolerance + static_cast<double>(distance));
  }
  return attempt;
}

}  // namespace

CollectiveList::CollectiveList(const Rank& owner, const std::vector<std::uint32_t>& indices) : rank(&owner) {
  entries.reserve(indices.size());
  for (const std::uint32_t index : indices) {
    const Collective each = owner.collectives[index];
    entries.push_back({each.time, each.bytes, each.ranks, each.step, each.op, index});
  }
  std::ranges::stable_sort(entries, {}, [](const Entry& each) { return each.time.end; });
}

Pairs align(const CollectiveList& reference, const CollectiveList& other) {
  const Nanoseconds by_clocks = reference.rank->traced->clock_offset - other.rank->traced->clock_offset;
  if (Pairs pairs = pairs_by_place(reference, other, {.offset = by_clocks}); !pairs.empty()) return pairs;

  const Nanoseconds extent = reference[reference.size() - 1].time.end - reference[0].time.end;
  const double tolerance = std::max(10'000.0, 0.01 * share(extent, reference.size()));
  const std::size_t fewer = std::min(reference.size(), other.size());

  // Training repeats itself, so a wrong offset of whole steps also pairs most collectives. The offsets
  // come in order of trust, and a later one must be clearly better.
  Attempt best;
  const auto consider = [&](Nanoseconds offset, std::size_t fewest_pairs) {
    if (best.agreement > static_cast<double>(fewer) / 1.5) return;
    Attempt attempt = try_offset(reference, other, offset, tolerance);
    if (attempt.pairs.size() >= fewest_pairs && attempt.agreement > 1.5 * best.agreement)
      best = std::move(attempt);
  };
  const std::optional<Nanoseconds> by_steps = offset_by_steps(reference, other);
  if (by_steps) consider(*by_steps, 1);
  consider(by_clocks, 1);

  // Ranks that mark their steps and share none were recorded at different times.
  if (!by_steps && !reference.rank->steps.empty() && !other.rank->steps.empty())
    return with_gaps_filled(reference, other, std::move(best.pairs));
  constexpr std::ptrdiff_t kReach = 8;
  const auto middle = static_cast<std::ptrdiff_t>(fewer / 2);
  for (std::ptrdiff_t turn = 0; turn <= 2 * kReach; ++turn) {
    const std::ptrdiff_t position = middle + (turn % 2 == 0 ? turn / 2 : -(turn + 1) / 2);
    if (position < 0 || position >= std::ssize(other.entries)) continue;
    consider(other[static_cast<std::size_t>(position)].time.end -
                 reference[static_cast<std::size_t>(middle)].time.end,
             std::max<std::size_t>(3, fewer * 4 / 5));
  }
  return with_gaps_filled(reference, other, std::move(best.pairs));
}

}  // namespace ampscope
