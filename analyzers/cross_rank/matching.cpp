#include "analyzers/cross_rank/matching.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <tuple>

#include "analyzers/cross_rank/alignment.hpp"

namespace ampscope {
namespace {

/// A number for each group, operation and sequence number. Sequence numbers come in order, so they are kept
/// in pages, at little more than 4 bytes each.
class BySequence {
 public:
  std::uint32_t& operator[](const Collective& collective) {
    const auto sequence = static_cast<std::uint64_t>(*collective.sequence);
    const Key key{collective.group, counted_as(collective.op), sequence / kPageSize};
    if (page_ == nullptr || key != key_) {
      key_ = key;
      page_ = &pages_[key];
    }
    return (*page_)[sequence % kPageSize];
  }

 private:
  static constexpr std::size_t kPageSize = 64;
  using Key = std::tuple<StringId, CollectiveOp, std::uint64_t>;
  using Page = std::array<std::uint32_t, kPageSize>;

  std::map<Key, Page> pages_;
  Key key_;
  Page* page_ = nullptr;
};

/// The collectives of one group on one device of a rank, as indices.
struct LaneCollectives {
  RankIndex rank;
  bool on_gpu = false;
  std::vector<std::uint32_t> indices;
};

class Matcher {
 public:
  Matcher(const Run& run, QualityNotes& notes) : run_(run), notes_(notes) {
    for (const Rank& rank : run.ranks) result_.columns.emplace_back(rank.collectives.size());
  }

  Matching match() && {
    // A lone rank with one device has nothing to be matched with.
    const auto traced = run_.traced_ranks();
    if (traced.size() == 1 && traced.front().lanes.size() <= 1) return std::move(result_);
    match_by_sequence();
    for (const auto& [group, lanes] : without_sequence()) match_by_time(lanes);
    return std::move(result_);
  }

 private:
  template <typename Visit>
  void for_each_measured(Visit visit) const {
    for (std::size_t rank = 0; rank < run_.ranks.size(); ++rank) {
      const Collectives& collectives = run_.ranks[rank].collectives;
      for (std::size_t index = 0; index < collectives.size(); ++index) {
        if (result_.columns[rank][index]) continue;
        if (const Collective each = collectives[index]; each.measured()) visit(RankIndex(rank), index, each);
      }
    }
  }

  void match_by_sequence() {
    // An entry counts its sightings up to two. From kFirstMatch on, it is its match.
    constexpr std::uint32_t kSeveral = 2;
    constexpr std::uint32_t kFirstMatch = 3;
    BySequence entries;
    for_each_measured([&](RankIndex /*rank*/, std::size_t /*index*/, const Collective& each) {
      if (!each.sequence) return;
      std::uint32_t& entry = entries[each];
      entry = std::min(entry + 1, kSeveral);
    });
    for_each_measured([&](RankIndex rank, std::size_t index, const Collective& each) {
      if (!each.sequence) return;
      std::uint32_t& entry = entries[each];
      if (entry == kSeveral) entry = kFirstMatch + static_cast<std::uint32_t>(result_.count++);
      if (entry >= kFirstMatch) result_.columns[rank.get()].set(index, MatchIndex(entry - kFirstMatch));
    });
  }

  /// By the group's name, which unlike its id does not depend on the order of reading.
  std::map<std::string_view, std::vector<LaneCollectives>> without_sequence() const {
    std::map<std::tuple<StringId, RankIndex, std::optional<int>>, std::vector<std::uint32_t>> lists;
    for_each_measured([&](RankIndex rank, std::size_t index, const Collective& each) {
      if (!each.sequence && !is_point_to_point(each.op))
        lists[{each.group, rank, each.device}].push_back(static_cast<std::uint32_t>(index));
    });
    std::map<std::string_view, std::vector<LaneCollectives>> groups;
    for (auto& [key, indices] : lists) {
      const auto& [group, rank, device] = key;
      groups[(*run_.strings)[group]].push_back({rank, device.has_value(), std::move(indices)});
    }
    return groups;
  }

  void match_by_time(const std::vector<LaneCollectives>& lanes) {
    if (lanes.size() < 2) return;
    const LaneCollectives& fullest =
        *std::ranges::max_element(lanes, {}, [](const LaneCollectives& lane) { return lane.indices.size(); });
    const CollectiveList reference(run_[fullest.rank], fullest.indices);
    MatchColumn& reference_matches = result_.columns[fullest.rank.get()];
    const std::size_t before = result_.count;
    for (const LaneCollectives& lane : lanes) {
      if (&lane == &fullest || lane.on_gpu != fullest.on_gpu) continue;
      const CollectiveList other(run_[lane.rank], lane.indices);
      for (const auto& [left, right] : align(reference, other)) {
        const std::size_t index = reference[left].index;
        if (!reference_matches[index]) reference_matches.set(index, MatchIndex(result_.count++));
        result_.columns[lane.rank.get()].set(other[right].index, *reference_matches[index]);
      }
    }
    notes_.add("collectives_matched_by_time", static_cast<std::int64_t>(result_.count - before));
  }

  const Run& run_;
  QualityNotes& notes_;
  Matching result_;
};

}  // namespace

Matching match_collectives(const Run& run, QualityNotes& notes) { return Matcher(run, notes).match(); }

}  // namespace ampscope
