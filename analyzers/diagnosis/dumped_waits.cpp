// Waits from what a job leaves when it hangs: flight recorders' dumps, and watchdogs' lines.
#include <algorithm>
#include <map>

#include "analyzers/diagnosis/waits.hpp"
#include "analyzers/endings/standings.hpp"

namespace ampscope {
namespace {

using Ranks = std::vector<RankNumber>;

/// A dump says more than a watchdog's line.
const StopRecords* queues_of(const Rank& rank) {
  const StopRecords* fullest = nullptr;
  const auto size = [](const StopRecords& stop) { return stop.pending.size() + stop.progress.size(); };
  for (const Log& log : rank.logs) {
    if (log.stop.shows_queues() && (fullest == nullptr || size(log.stop) > size(*fullest)))
      fullest = &log.stop;
  }
  return fullest;
}

/// A dump that has no entry of a group gives its progress under the process's own number for the group. That
/// is the waiting rank's number too, unless one of them has made more groups. Then the nearest count tells.
const GroupProgress* progress_in(const StopRecords& member, const PendingCollective& awaited,
                                 std::optional<std::int64_t> waiters_id) {
  const auto named = std::ranges::find(member.progress, awaited.group, &GroupProgress::group);
  if (named != member.progress.end()) return &*named;
  constexpr std::int64_t kFarthest = 1000;
  const auto distance = [&](const GroupProgress& each) {
    const double gap =
        std::abs(static_cast<double>(each.called.value_or(0)) - static_cast<double>(*awaited.sequence) + 0.5);
    const bool is_plausible = each.group.empty() && gap < kFarthest;
    return std::tuple(!is_plausible, each.local_id != waiters_id, gap);
  };
  const auto nearest = std::ranges::min_element(member.progress, {}, distance);
  return nearest == member.progress.end() || std::get<0>(distance(*nearest)) ? nullptr : &*nearest;
}

struct Attendance {
  SharedRanks absent;
  SharedRanks finished;
  SharedRanks silent;
  std::optional<int> size;
  bool calls_differ = false;
};

class DumpSearch {
 public:
  explicit DumpSearch(const Run& run) : run_(run) {
    for (const Rank& rank : run.ranks) {
      const StopRecords* queues = queues_of(rank);
      if (queues == nullptr) continue;
      queues_[rank.number] = queues;
      for (const GroupProgress& each : queues->progress) users_[each.group].push_back(rank.number);
    }
    Ranks unheard = all_ranks();
    std::erase_if(unheard, [this](RankNumber rank) { return queues_.contains(rank); });
    unheard_ = shared(std::move(unheard));
    for (const auto& [name, group] : run.groups) {
      if (!group.members_listed) continue;
      Ranks& members = members_[run.text(name)];
      for (const int member : group.members.all()) members.push_back({member});
    }
  }

  std::optional<Wait> wait_of(const Rank& rank) {
    const auto own = queues_.find(rank.number);
    if (own == queues_.end()) return std::nullopt;
    std::optional<Wait> first;
    for (const PendingCollective& pending : own->second->pending) {
      const Attendance attendance = is_point_to_point(pending.op) || !pending.sequence
                                        ? other_end_of(pending)
                                        : attendance_of(pending, *own->second);
      // The last call of a rank whose peers made the same one may well have completed.
      if (pending.is_presumed && attendance.absent->empty() && attendance.silent->empty() &&
          !attendance.calls_differ)
        continue;
      Wait wait{&rank,        name_of(pending),  attendance.size,     pending.waited,
                std::nullopt, attendance.absent, attendance.finished, attendance.silent};
      if (!wait.finished->empty()) return wait;
      if (!first) first = std::move(wait);
    }
    return first;
  }

 private:
  static SharedRanks shared(Ranks ranks) { return std::make_shared<const Ranks>(std::move(ranks)); }

  /// Sends and receives have no number that both ends share. The peer is excused if it waits itself.
  Attendance other_end_of(const PendingCollective& pending) const {
    Attendance attendance{nobody_, nobody_, nobody_};
    // One rank's word that something timed out tells nothing of the others.
    if (!is_point_to_point(pending.op) && queues_.size() > 1) attendance.silent = unheard_;
    const auto members = members_.find(pending.group);
    if (members == members_.end() || !(pending.peer >= 0 && pending.peer < std::ssize(members->second)))
      return attendance;
    const RankNumber peer = members->second[static_cast<std::size_t>(*pending.peer)];
    (queues_.contains(peer) ? attendance.absent : attendance.silent) = shared({peer});
    return attendance;
  }

  Attendance attendance_of(const PendingCollective& pending, const StopRecords& waiter) {
    Attendance& attendance = known_[{pending.group, *pending.sequence}];
    if (attendance.absent) return attendance;
    const auto listed = members_.find(pending.group);
    const auto own = std::ranges::find(waiter.progress, pending.group, &GroupProgress::group);
    Ranks absent;
    Ranks finished;
    Ranks silent;
    for (const RankNumber member : listed != members_.end() ? listed->second
                                   : pending.group == "0"   ? all_ranks()
                                                            : users_[pending.group]) {
      const auto queues = queues_.find(member);
      if (queues == queues_.end()) {
        silent.push_back(member);
        continue;
      }
      const GroupProgress* progress =
          progress_in(*queues->second, pending, own == waiter.progress.end() ? std::nullopt : own->local_id);
      if (progress == nullptr || progress->called < pending.sequence) {
        absent.push_back(member);
      } else if (progress->completed >= pending.sequence && synchronises_ranks(pending.op) &&
                 !pending.is_presumed) {
        finished.push_back(member);
      }
      attendance.calls_differ =
          attendance.calls_differ || std::ranges::any_of(queues->second->pending, [&](const auto& other) {
            return other.group == pending.group && other.sequence == pending.sequence &&
                   !is_same_call(name_of(other), name_of(pending));
          });
    }
    // Where most ranks wait in one group, those that wait nowhere are the rest of it.
    if (listed == members_.end() && pending.group != "0" &&
        2 * users_[pending.group].size() > queues_.size()) {
      for (const auto& [rank, queues] : queues_) {
        if (queues->pending.empty() && std::ranges::count(absent, rank) == 0) absent.push_back(rank);
      }
    }
    attendance.absent = shared(std::move(absent));
    attendance.finished = shared(std::move(finished));
    // Of any other group, only those that name it are known to be members, and any rank may be one.
    attendance.silent =
        listed != members_.end() || pending.group == "0" ? shared(std::move(silent)) : unheard_;
    if (pending.group == "0") attendance.size = run_.world_size;
    if (listed != members_.end()) attendance.size = static_cast<int>(listed->second.size());
    return attendance;
  }

  /// Up to the highest that is known. They are the members of the default group.
  Ranks all_ranks() const {
    // One machine's log has the lines of its own ranks alone, and the first of those is a multiple of 4.
    const int lowest = queues_.begin()->first.value;
    int highest = queues_.rbegin()->first.value;
    for (const Rank& rank : run_.ranks) {
      // A log that names no rank is numbered only by its place among the inputs.
      if (rank.traced || rank.process().rank_source != RankSource::order)
        highest = std::max(highest, rank.number.value);
    }
    const int end = run_.world_size.value_or(highest + 1);
    Ranks members;
    for (int rank = lowest - lowest % 4; rank < std::min(end, RankList::kMostRanks); ++rank)
      members.push_back({rank});
    return members;
  }

  const Run& run_;
  std::map<RankNumber, const StopRecords*> queues_;
  std::map<std::string, Ranks> members_;
  std::map<std::string, Ranks> users_;
  std::map<std::pair<std::string, std::int64_t>, Attendance> known_;
  SharedRanks unheard_;
  SharedRanks nobody_ = shared({});
};

}  // namespace

std::vector<Wait> find_dumped_waits(const Run& run) {
  if (std::ranges::none_of(run.ranks, has_dump)) return {};
  DumpSearch search(run);
  std::vector<Wait> waits;
  for (const Rank& rank : run.ranks) {
    if (auto wait = search.wait_of(rank)) waits.push_back(std::move(*wait));
  }
  return waits;
}

}  // namespace ampscope
