#include "analyzers/cross_rank/match_facts.hpp"

#include <algorithm>
#include <limits>

namespace ampscope {
namespace {

/// A match while its members are met.
class GrowingMatch {
 public:
  void add(const Collective& member, const ClockFit& clock) {
    if (match_.members++ == 0 || (match_.op == CollectiveOp::unknown && member.op != CollectiveOp::unknown)) {
      match_.op = member.op;
      match_.dtype = member.dtype;
      match_.group = member.group;
      match_.algorithm = member.algorithm;
      match_.protocol = member.protocol;
      match_.shares_kernel = member.sharing > 1;
    }
    if (match_.bytes && member.bytes && match_.bytes != member.bytes) match_.sizes_differ = true;
    match_.bytes = std::max(match_.bytes, member.bytes);
    match_.ranks = std::max(match_.ranks, member.ranks);
    match_.longest = std::max(match_.longest, member.time.length());
    shortest_ = std::min(shortest_, member.time.length());
    earliest_end_ = std::min(earliest_end_, clock.aligned(member.time.end));
    latest_ = {std::max(latest_.start, clock.aligned(member.time.start)),
               std::max(latest_.end, clock.aligned(member.time.end))};
  }

  Match finish(const Run& run, std::int64_t& sizes_assumed) {
    if (const Nanoseconds transfer = transfer_time(); transfer > 0) match_.transfer = transfer;

    const bool point_to_point = is_point_to_point(match_.op);
    if (!match_.ranks && !point_to_point) {
      const bool everyone =
          match_.members == run.world_size.value_or(static_cast<int>(run.traced_ranks().size()));
      if (run.world_size == 2 || everyone) match_.ranks = match_.members;
      if (everyone && run.world_size != 2) ++sizes_assumed;
    }
    match_.complete = point_to_point ? match_.members == 2 : match_.ranks && match_.members >= *match_.ranks;
    return match_;
  }

 private:
  Nanoseconds transfer_time() const {
    if (synchronises_ranks(match_.op)) return shortest_;
    // A host sees the end of a message only when it waits for it, which a sender may do much later.
    if (is_point_to_point(match_.op) && earliest_end_ > latest_.start)
      return std::min(earliest_end_ - latest_.start, shortest_);
    // Where the data had arrived before the receiver asked for it, this is the time to take it in.
    return std::clamp(latest_.length(), shortest_, match_.longest);
  }

  Match match_;
  Nanoseconds earliest_end_ = std::numeric_limits<Nanoseconds>::max();
  Nanoseconds shortest_ = std::numeric_limits<Nanoseconds>::max();
  Interval latest_{std::numeric_limits<Nanoseconds>::min(), std::numeric_limits<Nanoseconds>::min()};
};

std::int64_t count_unmatched(const Run& run) {
  std::int64_t alone = 0;
  for (const Rank& rank : run.ranks) {
    for (std::size_t index = 0; index < rank.collectives.size(); ++index) {
      if (rank.collectives.matches()[index]) continue;
      const Collective each = rank.collectives[index];
      if (each.measured() && each.ranks != 1) ++alone;
    }
  }
  return alone;
}

}  // namespace

PackedList<Match> match_facts(const Run& run, std::size_t count, QualityNotes& notes) {
  // A growing match is ten times as large as a packed one, so only a share of them grows at a time.
  const std::size_t at_a_time = std::max<std::size_t>(1 << 18, count / 32);
  PackedList<Match> matches;
  std::int64_t sizes_assumed = 0;
  for (std::size_t first = 0; first < count; first += at_a_time) {
    std::vector<GrowingMatch> growing(std::min(at_a_time, count - first));
    for (const Rank& rank : run.ranks) {
      for (std::size_t index = 0; index < rank.collectives.size(); ++index) {
        const std::optional<MatchIndex> match = rank.collectives.matches()[index];
        if (match && match->get() >= first && match->get() - first < growing.size())
          growing[match->get() - first].add(rank.collectives[index], rank.clock);
      }
    }
    for (GrowingMatch& each : growing) matches.push_back(each.finish(run, sizes_assumed));
  }
  notes.add("group_size_assumed", sizes_assumed);
  if (run.traced_ranks().size() > 1) notes.add("collectives_unmatched", count_unmatched(run));
  return matches;
}

}  // namespace ampscope
