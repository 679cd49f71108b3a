#include "analyzers/diagnosis/waits.hpp"

#include <algorithm>
#include <deque>
#include <map>
#include <set>
#include <tuple>
#include <utility>

#include "analyzers/endings/standings.hpp"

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

/// A host cannot run further ahead than this: CUDA's queue holds about 1,000 launches.
constexpr std::size_t kMostQueued = 1024;

/// How far each rank has come in each series, and where their last calls differ.
class Progress {
 public:
  explicit Progress(const Run& run) : run_(run) {
    std::set<StringId> numbered_by_op;
    for (const Rank& rank : run.traced_ranks()) {
      Numbering numbering(run, rank);
      std::map<Series, std::int64_t>& reached = reached_[rank.number];
      std::map<StringId, std::int64_t> latest;
      for (const Collective& each : rank.collectives) {
        const std::optional<Position> position = numbering.next(each);
        if (!position) continue;
        std::int64_t& last = reached.try_emplace(position->series, position->number).first->second;
        last = std::max(last, position->number);
        if (!each.sequence) continue;
        // Annotations count all of a group's calls together, and NCCL each operation apart.
        const auto [before, is_first] = latest.try_emplace(each.group, *each.sequence);
        if (!is_first && std::exchange(before->second, *each.sequence) >= *each.sequence)
          numbered_by_op.insert(each.group);
      }
    }
    find_disputes(numbered_by_op);
  }

  /// Whether another member made a different call at its place.
  bool is_disputed(const Collective& each) const {
    return each.sequence && disputed_.contains({each.group, each.op, *each.sequence});
  }

  SharedRanks absent_from(const Position& position, const Rank& rank, const Collective& collective) {
    auto& absent = absent_[position];
    if (absent) return absent;
    std::vector<RankNumber> members = members_of(rank, collective);
    std::erase_if(members, [&](RankNumber member) { return !has_not_come(member, position); });
    return absent = std::make_shared<const std::vector<RankNumber>>(std::move(members));
  }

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

 private:
  using Place = std::tuple<StringId, CollectiveOp, std::int64_t>;

  void find_disputes(const std::set<StringId>& numbered_by_op) {
    std::map<Place, std::pair<CollectiveOp, std::optional<std::int64_t>>> first_seen;
    for (const Rank& rank : run_.traced_ranks()) {
      const std::size_t count = rank.collectives.size();
      for (std::size_t index = count - std::min(count, kMostQueued); index < count; ++index) {
        const Collective each = rank.collectives[index];
        if (each.measured() || !each.sequence || each.group == kNoString || is_point_to_point(each.op) ||
            each.op == CollectiveOp::unknown)
          continue;
        const Place place{each.group, numbered_by_op.contains(each.group) ? each.op : CollectiveOp::unknown,
                          *each.sequence};
        const auto [op, bytes] = first_seen.try_emplace(place, each.op, each.bytes).first->second;
        if (op == each.op && !(needs_equal_sizes(op) && bytes && each.bytes && bytes != each.bytes)) continue;
        disputed_.insert({{each.group, op, *each.sequence}, {each.group, each.op, *each.sequence}});
      }
    }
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
  std::set<Place> disputed_;
};

bool has_finished(const Rank& rank) { return rank.traced->state == ProcessState::finished; }

/// A rank's wait, with what the rank has launched that may not have ended.
struct Queue {
  std::optional<Wait> wait;
  std::deque<Position> launched;  ///< Those after its wait if that lacks a member, and else up to it.
};

class WaitSearch {
 public:
  WaitSearch(const Run& run, Nanoseconds limit) : run_(run), limit_(limit) {}

  Queue queue_of(const Rank& rank) {
    Numbering numbering(run_, rank);
    Queue queue;
    bool is_blocked = false;
    for (std::size_t index = 0; index < rank.collectives.size(); ++index) {
      const Collective each = rank.collectives[index];
      const std::optional<Position> position = numbering.next(each);
      const bool pending = is_pending(rank, each);
      const bool is_still = pending && stands_still(rank);
      if (pending && position && !each.timed) {
        queue.launched.push_back(*position);
        if (queue.launched.size() > kMostQueued)
          is_blocked ? queue.launched.pop_back() : queue.launched.pop_front();
      }
      const Nanoseconds time = pending ? rank.last_seen() - each.launch : each.time.length();
      // Other tools' captures stop at a different collective on each rank.
      if (is_blocked || time <= limit_ || (!rank.traced->shows.liveness && !each.open)) continue;
      // A receive may be posted long before it is needed, so it counts only if its rank stands still.
      if (is_point_to_point(each.op) && !(is_still)) continue;

      Wait wait{&rank,
                name_of(run_, each),
                each.ranks,
                time,
                each.step ? std::optional(rank[*each.step].number) : std::nullopt,
                nobody_};
      if (!each.timed) wait.launched_since = rank.collectives.size() - 1 - index;
      // One that ended was entered by all, whatever the counts say.
      if (position && (pending || each.sequence)) wait.absent = progress().absent_from(*position, rank, each);
      is_blocked = !wait.absent->empty() ||
                   (is_still && (each.open || !has_finished(rank)) && progress().is_disputed(each));
      if (is_blocked) {
        queue = {std::move(wait), {}};
      } else if (each.open && !queue.wait) {
        queue.wait = std::move(wait);
      } else if (is_still && wait.launched_since == 0 && !queue.wait && may_block(rank, each)) {
        wait.sign = rank.awaits_kernels ? WaitSign::busy_gpu : WaitSign::still_host;
        wait.members = progress().members_of(rank, each);
        queue.wait = std::move(wait);
      }
    }
    return queue;
  }

 private:
  /// Whether the last launch can be what the host stands still for.
  static bool may_block(const Rank& rank, const Collective& last) {
    if (has_finished(rank) || (last.ranks ? *last.ranks == 1 : rank.open_ranges.empty())) return false;
    return rank.awaits_kernels || (phase_of(rank) != Phase::data && !pause_of(rank));
  }

  bool stands_still(const Rank& rank) const { return rank.last_seen() - rank.last_progress > limit_; }

  bool is_pending(const Rank& rank, const Collective& each) const {
    // It only lacks a kernel record if its process has trained on for longer than a host can run ahead of its
    // GPU, or has finished. But one that stood still first may have been ended by its own watchdog.
    const bool left_behind = (has_finished(rank) && (!stands_still(rank) || is_point_to_point(each.op))) ||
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

/// A collective that every member has launched cannot end while one of them has it queued behind a wait.
/// That makes the others' waits certain, unless they are the very ranks that this member is waiting for.
void follow_queues(std::vector<Queue>& queues) {
  std::map<Position, SharedRanks> held_up_by;
  const auto hold_up = [&](auto&& positions, const SharedRanks& absent) {
    for (const Position& position : positions) held_up_by.try_emplace(position, absent);
  };
  for (const Queue& queue : queues) {
    if (!queue.wait->absent->empty()) hold_up(queue.launched, queue.wait->absent);
  }
  for (bool changed = !held_up_by.empty(); std::exchange(changed, false);) {
    for (Queue& queue : queues) {
      if (queue.wait->sign == WaitSign::certain) continue;
      const auto first = std::ranges::find_if(queue.launched, [&](const Position& position) {
        const auto held = held_up_by.find(position);
        return held != held_up_by.end() && std::ranges::count(*held->second, queue.wait->rank->number) == 0;
      });
      if (first == queue.launched.end()) continue;
      hold_up(std::ranges::subrange(first, queue.launched.end()), held_up_by.at(*first));
      queue.wait->sign = WaitSign::certain;
      changed = true;
    }
  }
}

}  // namespace

std::vector<Wait> find_waits(const Run& run, Nanoseconds limit) {
  WaitSearch search(run, limit);
  std::vector<Queue> queues;
  for (const Rank& rank : run.traced_ranks()) {
    if (Queue queue = search.queue_of(rank); queue.wait) queues.push_back(std::move(queue));
  }
  follow_queues(queues);
  std::vector<Wait> waits;
  waits.reserve(queues.size());
  for (Queue& queue : queues) waits.push_back(std::move(*queue.wait));
  return waits;
}

}  // namespace ampscope
