#include "analyzers/matching.hpp"

#include <algorithm>
#include <limits>
#include <map>
#include <tuple>

#include "analyzers/alignment.hpp"

namespace ampscope {
namespace {

class Matcher {
 public:
  explicit Matcher(Run& run) : run_(run) {}

  void match_by_sequence() {
    std::map<std::tuple<StringId, CollectiveOp, std::int64_t>, int> by_identity;
    for_each_unmatched([&](Match::Member member, const Collective& collective) {
      if (!collective.sequence) return;
      // A send and its receive share their group and sequence number.
      const CollectiveOp op = is_point_to_point(collective.op) ? CollectiveOp::sendrecv : collective.op;
      const auto [entry, is_new] = by_identity.try_emplace({collective.group, op, *collective.sequence}, 0);
      if (is_new) entry->second = new_match();
      join(entry->second, member);
    });
  }

  void match_by_time() {
    // By group, then by rank and device.
    std::map<std::string, std::map<std::pair<int, std::optional<int>>, CollectiveList>> groups;
    for_each_unmatched([&](Match::Member member, const Collective& collective) {
      if (is_point_to_point(collective.op)) return;
      CollectiveList& list = groups[run_.text(collective.group)][{member.rank, collective.device}];
      list.rank = &run_.ranks[static_cast<std::size_t>(member.rank)];
      list.indices.push_back(member.index);
    });
    for (auto& [group, lists] : groups) {
      const CollectiveList* reference = nullptr;
      for (auto& entry : lists) {
        CollectiveList& list = entry.second;
        std::ranges::stable_sort(list.indices, {}, [&](int index) {
          return list.rank->collectives[static_cast<std::size_t>(index)].time.end;
        });
        if (reference == nullptr || list.size() > reference->size()) reference = &list;
      }
      for (const auto& [lane, list] : lists) {
        const bool same_kind = list[0].device.has_value() == (*reference)[0].device.has_value();
        if (&list != reference && same_kind) join_aligned(*reference, list);
      }
    }
  }

  void leave_the_rest_alone() {
    for_each_unmatched(
        [&](Match::Member member, const Collective& /*unused*/) { join(new_match(), member); });
  }

 private:
  template <typename Visit>
  void for_each_unmatched(Visit visit) {
    for (int rank = 0; rank < std::ssize(run_.ranks); ++rank) {
      const auto& collectives = run_.ranks[static_cast<std::size_t>(rank)].collectives;
      for (int index = 0; index < std::ssize(collectives); ++index) {
        const Collective& collective = collectives[static_cast<std::size_t>(index)];
        if (collective.measured() && !collective.match) visit(Match::Member{rank, index}, collective);
      }
    }
  }

  int new_match() {
    run_.matches.emplace_back();
    return static_cast<int>(run_.matches.size() - 1);
  }

  void join(int match, Match::Member member) {
    run_.matches[static_cast<std::size_t>(match)].members.push_back(member);
    run_.ranks[static_cast<std::size_t>(member.rank)]
        .collectives[static_cast<std::size_t>(member.index)]
        .match = match;
  }

  void join_aligned(const CollectiveList& reference, const CollectiveList& other) {
    const auto member = [this](const CollectiveList& list, std::size_t position) {
      return Match::Member{static_cast<int>(list.rank - run_.ranks.data()), list.indices[position]};
    };
    for (const auto& [left, right] : align(reference, other)) {
      if (!reference[left].match) {
        join(new_match(), member(reference, left));
        run_.notes.add("collectives_matched_by_time", 1,
                       "collectives have no sequence number, so they are matched across ranks by operation, "
                       "size and end time");
      }
      join(*reference[left].match, member(other, right));
    }
  }

  Run& run_;
};

/// Fits the ranks outward from the first, so that one that shares no group with it is reached through others.
void fit_clocks(Run& run) {
  if (run.ranks.empty()) return;
  std::vector<bool> fitted(run.ranks.size());
  fitted[0] = true;
  run.ranks[0].clock.uncertainty = 0;
  for (bool progress = true; progress;) {
    progress = false;
    std::map<std::size_t, std::vector<ClockSample>> samples;
    for (const Match& match : run.matches) {
      const auto anchor = std::ranges::find_if(
          match.members, [&](auto each) { return fitted[static_cast<std::size_t>(each.rank)]; });
      if (anchor == match.members.end() || !synchronises_ranks(run[*anchor].op)) continue;
      const Nanoseconds reference =
          run.ranks[static_cast<std::size_t>(anchor->rank)].clock.aligned(run[*anchor].time.end);
      for (const Match::Member member : match.members) {
        const auto rank = static_cast<std::size_t>(member.rank);
        if (!fitted[rank]) samples[rank].push_back({reference, run[member].time.end});
      }
    }
    for (auto& [rank, own] : samples) {
      run.ranks[rank].clock = fit_clock(std::move(own));
      fitted[rank] = progress = true;
    }
  }

  const Process& first = run.ranks[0].process;
  for (Rank& rank : run.ranks) {
    const Nanoseconds stated = first.clock_offset - rank.process.clock_offset;
    // One host has one clock. The ends of its collectives differ a little for other reasons.
    constexpr Nanoseconds kEndsDiffer = 5'000'000;
    const bool one_clock = !first.host.empty() && rank.process.host == first.host &&
                           std::abs(rank.clock.offset - stated) < kEndsDiffer;
    if (!rank.clock.uncertainty) {
      rank.clock.offset = stated;
    } else if (one_clock) {
      rank.clock = {.offset = stated, .uncertainty = 0, .samples = rank.clock.samples};
    }
  }
}

std::optional<Nanoseconds> transfer_of(const Run& run, const Match& match) {
  Nanoseconds shortest = std::numeric_limits<Nanoseconds>::max();
  Nanoseconds longest = 0;
  Interval latest{std::numeric_limits<Nanoseconds>::min(), std::numeric_limits<Nanoseconds>::min()};
  for (const Match::Member member : match.members) {
    const Interval time = run[member].time;
    const ClockFit& clock = run.ranks[static_cast<std::size_t>(member.rank)].clock;
    shortest = std::min(shortest, time.length());
    longest = std::max(longest, time.length());
    latest = {std::max(latest.start, clock.aligned(time.start)),
              std::max(latest.end, clock.aligned(time.end))};
  }
  const CollectiveOp op = run[match.members.front()].op;
  // Where the data had arrived before the receiver asked for it, this is the time to take it in.
  const Nanoseconds transfer =
      synchronises_ranks(op) ? shortest : std::clamp(latest.length(), shortest, longest);
  return transfer > 0 ? std::optional(transfer) : std::nullopt;
}

void settle_group_size(Run& run, Match& match, std::int64_t traced_ranks) {
  for (const Match::Member member : match.members) match.ranks = std::max(match.ranks, run[member].ranks);
  const auto members = static_cast<int>(match.members.size());
  const bool point_to_point = is_point_to_point(run[match.members.front()].op);
  if (!match.ranks && !point_to_point) {
    const bool everyone = members > 1 && members == run.world_size.value_or(static_cast<int>(traced_ranks));
    if (run.world_size == 2 || everyone) match.ranks = std::max(members, 2);
    if (everyone && run.world_size != 2) {
      run.notes.add(
          "group_size_assumed", 1,
          "collectives do not say their group's size; every rank ran them together, so that count is used");
    }
  }
  match.complete = point_to_point ? members == 2 : match.ranks && members >= *match.ranks;
}

}  // namespace

bool is_point_to_point(CollectiveOp op) {
  return op == CollectiveOp::send || op == CollectiveOp::recv || op == CollectiveOp::sendrecv;
}

bool synchronises_ranks(CollectiveOp op) {
  using enum CollectiveOp;
  return op == allreduce || op == allgather || op == reducescatter || op == alltoall || op == barrier ||
         op == unknown;
}

void match_collectives(Run& run) {
  Matcher matcher(run);
  matcher.match_by_sequence();
  matcher.match_by_time();
  matcher.leave_the_rest_alone();
  fit_clocks(run);

  const auto traced = std::ranges::count_if(run.ranks, &Rank::is_traced);
  std::int64_t alone = 0;
  for (Match& match : run.matches) {
    match.transfer = transfer_of(run, match);
    settle_group_size(run, match, traced);
    if (match.members.size() == 1 && match.ranks != 1) ++alone;
  }
  if (traced > 1) {
    run.notes.add("collectives_unmatched", alone,
                  "collectives have no counterpart on another rank, so their wait is unknown and their "
                  "bandwidth is a lower bound");
  }
}

}  // namespace ampscope
