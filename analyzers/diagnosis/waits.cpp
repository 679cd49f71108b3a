#include "analyzers/diagnosis/waits.hpp"

#include <algorithm>
#include <map>
#include <tuple>

#include "analyzers/diagnosis/standings.hpp"

namespace ampscope {
namespace {

/// Collectives that every member enters in one order.
struct Series {
  StringId group = kNoString;
  CollectiveOp op = CollectiveOp::unknown;
  bool numbered = false;  ///< By its source. If not, by counting.
  /// Of sends and receives that are counted: the sender and the receiver.
  std::optional<std::pair<RankNumber, RankNumber>> ends;

  auto operator<=>(const Series&) const = default;
};

struct Position {
  Series series;
  std::int64_t number = 0;

  auto operator<=>(const Position&) const = default;
};

/// Gives each of a rank's collectives its position, if they are given in order.
class Numbering {
 public:
  Numbering(const Run& run, const Rank& rank) : run_(run), rank_(rank) {}

  std::optional<Position> next(const Collective& each) {
    Series series{each.group, counted_as(each.op), each.sequence.has_value()};
    if (each.sequence) return Position{series, *each.sequence};
    if (!can_count(rank_) || each.group == kNoString) return std::nullopt;
    if (is_point_to_point(each.op)) {
      const std::optional<RankNumber> peer = run_.peer_of(rank_, each);
      if (!peer || each.op == CollectiveOp::sendrecv) return std::nullopt;
      series.ends =
          each.op == CollectiveOp::send ? std::pair(rank_.number, *peer) : std::pair(*peer, rank_.number);
    }
    return Position{series, counts_[series]++};
  }

  /// Counts agree between ranks only if each was recorded from its start, without a break.
  static bool can_count(const Rank& rank) { return rank.traced->shows.liveness && !rank.has_gaps; }

 private:
  const Run& run_;
  const Rank& rank_;
  std::map<Series, std::int64_t> counts_;
};

/// How far each rank has come in each series.
class Progress {
 public:
  explicit Progress(const Run& run) : run_(run) {
    for (const Rank& rank : run.traced_ranks()) {
      Numbering numbering(run, rank);
      std::map<Series, std::int64_t>& reached = reached_[rank.number];
      for (const Collective& each : rank.collectives) {
        const std::optional<Position> position = numbering.next(each);
        if (!position) continue;
        std::int64_t& last = reached.try_emplace(position->series, position->number).first->second;
        last = std::max(last, position->number);
      }
    }
  }

  SharedRanks absent_from(const Position& position, const Rank& rank, const Collective& collective) {
    auto& absent = absent_[position];
    if (absent) return absent;
    std::vector<RankNumber> members = members_of(rank, collective);
    std::erase_if(members, [&](RankNumber member) { return !has_not_come(member, position); });
    return absent = std::make_shared<const std::vector<RankNumber>>(std::move(members));
  }

 private:
  std::vector<RankNumber> members_of(const Rank& rank, const Collective& collective) const {
    if (const auto peer = run_.peer_of(rank, collective)) return {*peer};
    std::vector<RankNumber> members;
    if (collective.ranks && collective.ranks == run_.world_size) {
      for (const Rank& each : run_.traced_ranks()) members.push_back(each.number);
    } else if (const auto group = run_.groups.find(collective.group); group != run_.groups.end()) {
      for (const int member : group->second.members.all()) members.push_back({member});
    } else {
      // With no name for its group, the members are those that have collectives of the same kind.
      for (const auto& [number, reached] : reached_) {
        if (!reached.empty() && reached.begin()->first.group == kNoString) members.push_back(number);
      }
    }
    return members;
  }

  /// False also where the inputs cannot tell.
  bool has_not_come(RankNumber member, const Position& position) const {
    const Rank* rank = run_.find_traced(member);
    if (rank == nullptr || (!position.series.numbered && !Numbering::can_count(*rank))) return false;
    const std::map<Series, std::int64_t>& reached = reached_.at(member);
    const auto last = reached.find(position.series);
    return last == reached.end() || last->second < position.number;
  }

  const Run& run_;
  std::map<RankNumber, std::map<Series, std::int64_t>> reached_;
  std::map<Position, SharedRanks> absent_;
};

class WaitSearch {
 public:
  WaitSearch(const Run& run, Nanoseconds limit) : run_(run), limit_(limit) {}

  std::optional<Wait> wait_of(const Rank& rank) {
    const bool stands_still = rank.last_seen() - rank.last_progress > limit_;
    Numbering numbering(run_, rank);
    std::optional<Wait> never_ended;
    for (std::size_t index = 0; index < rank.collectives.size(); ++index) {
      const Collective each = rank.collectives[index];
      const std::optional<Position> position = numbering.next(each);
      const bool pending = is_pending(rank, each);
      const Nanoseconds time = pending ? rank.last_seen() - each.launch : each.time.length();
      // Other tools' captures stop at a different collective on each rank.
      if (time <= limit_ || (!rank.traced->shows.liveness && !each.open)) continue;
      // A receive may be posted long before it is needed, so it counts only if its rank stands still.
      if (is_point_to_point(each.op) && !(pending && stands_still)) continue;

      Wait wait{&rank,
                name_of(run_, each),
                each.ranks,
                time,
                each.step ? std::optional(rank[*each.step].number) : std::nullopt,
                nobody_};
      // One that ended was entered by all, whatever the counts say.
      if (position && (pending || each.sequence)) wait.absent = progress().absent_from(*position, rank, each);
      if (!wait.absent->empty()) return wait;
      // With no kernel record, only the last launch is known not to have ended.
      const bool is_last = index + 1 == rank.collectives.size();
      const bool would_show_its_end = rank.awaits_kernels && each.ranks > 1;
      const bool is_stuck = each.open || (pending && is_last && stands_still &&
                                          (would_show_its_end || !rank.open_ranges.empty()));
      if (is_stuck && !never_ended) never_ended = std::move(wait);
    }
    return never_ended;
  }

 private:
  bool is_pending(const Rank& rank, const Collective& each) const {
    // It only lacks a kernel record if its process has finished, or has trained on for longer than a
    // host can run ahead of its GPU.
    const bool left_behind = rank.traced->state == ProcessState::finished ||
                             (!rank.steps.empty() && rank.steps.back().host.end - each.launch > limit_ / 2);
    return each.open || (!each.timed && !left_behind);
  }

  /// Most runs have no long wait, and never need it.
  Progress& progress() { return progress_ ? *progress_ : progress_.emplace(run_); }

  const Run& run_;
  Nanoseconds limit_;
  std::optional<Progress> progress_;
  SharedRanks nobody_ = std::make_shared<std::vector<RankNumber>>();
};

}  // namespace

std::vector<Wait> find_waits(const Run& run, Nanoseconds limit) {
  WaitSearch search(run, limit);
  std::vector<Wait> waits;
  for (const Rank& rank : run.traced_ranks()) {
    if (auto wait = search.wait_of(rank)) waits.push_back(std::move(*wait));
  }
  return waits;
}

}  // namespace ampscope
