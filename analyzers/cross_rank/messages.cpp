#include "analyzers/cross_rank/messages.hpp"

#include <algorithm>
#include <map>
#include <tuple>

namespace ampscope {
namespace {

bool is_unnamed_kernel(const Collective& each) {
  return each.op == CollectiveOp::unknown && each.device && !each.ranks;
}

/// How many unnamed kernels each of the rank's steady steps has, if they all agree.
std::optional<std::ptrdiff_t> unnamed_in_a_step(const Rank& rank) {
  constexpr int kMostSteps = 4;
  std::optional<std::ptrdiff_t> count;
  int steps = 0;
  for (const Step& step : rank.steps) {
    if (!step.is_steady_detail()) continue;
    const auto own = std::ranges::count_if(rank.collectives.launched_in(step.host), is_unnamed_kernel);
    if (count && own != count) return std::nullopt;
    count = own;
    if (++steps == kMostSteps) break;
  }
  return count;
}

struct Message {
  RankIndex rank;
  std::uint32_t index = 0;
  CollectiveOp op = CollectiveOp::sendrecv;
  Interval time;  ///< On the first rank's clock.
};

class MessageMatcher {
 public:
  MessageMatcher(const Run& run, std::size_t match_count) : run_(run), result_{.count = match_count} {
    for (const Rank& rank : run.ranks) result_.columns.push_back(rank.collectives.matches());
  }

  Matching match(QualityNotes& notes) && {
    // By group, sender, receiver and step: the sends, and the receives.
    using Queue = std::tuple<StringId, RankNumber, RankNumber, std::optional<std::int64_t>>;
    std::map<Queue, std::array<std::vector<Message>, 2>> queues;
    std::vector<Message> rest;
    for (std::size_t place = 0; place < run_.traced_ranks().size(); ++place) {
      const Rank& rank = run_.ranks[place];
      for (std::size_t index = 0; index < rank.collectives.size(); ++index) {
        if (rank.collectives.matches()[index]) continue;
        const Collective each = rank.collectives[index];
        if (!each.measured() || !is_point_to_point(each.op) || each.sequence) continue;
        const Message message{RankIndex(place),
                              static_cast<std::uint32_t>(index),
                              each.op,
                              {rank.clock.aligned(each.time.start), rank.clock.aligned(each.time.end)}};
        const std::optional<RankNumber> peer = run_.peer_of(rank, each);
        const auto step = each.step ? std::optional(rank[*each.step].number) : std::nullopt;
        if (!peer || each.op == CollectiveOp::sendrecv) {
          rest.push_back(message);
        } else if (each.op == CollectiveOp::send) {
          queues[{each.group, rank.number, *peer, step}][0].push_back(message);
        } else {
          queues[{each.group, *peer, rank.number, step}][1].push_back(message);
        }
      }
    }
    for (const auto& [queue, ends] : queues) {
      const auto& [sends, receives] = ends;
      if (sends.size() == receives.size()) {
        for (std::size_t place = 0; place < sends.size(); ++place) join(sends[place], receives[place]);
      } else if (run_.find_traced(std::get<1>(queue)) != nullptr &&
                 run_.find_traced(std::get<2>(queue)) != nullptr) {
        for (const auto& some : ends) rest.insert(rest.end(), some.begin(), some.end());
      }
    }
    const std::size_t before = result_.count;
    match_by_ends(std::move(rest));
    notes.add("collectives_matched_by_time", static_cast<std::int64_t>(result_.count - before));
    return std::move(result_);
  }

 private:
  void join(const Message& one, const Message& other) {
    const MatchIndex match(result_.count++);
    for (const Message* end : {&one, &other}) result_.columns[end->rank.get()].set(end->index, match);
  }

  bool is_matched(const Message& message) const {
    return result_.columns[message.rank.get()][message.index].has_value();
  }

  Nanoseconds tolerance(const Message& one, const Message& other) const {
    // A sender is done when the last piece is in the receiver's buffers, a moment before the receiver.
    constexpr Nanoseconds kLastPiece = 200'000;
    return kLastPiece + 3 * (run_[one.rank].clock.uncertainty.value_or(0) +
                             run_[other.rank].clock.uncertainty.value_or(0));
  }

  /// Several pairs may end together. A rank has the same partners throughout, so those that most often end
  /// together with no other pair beside them are preferred.
  void match_by_ends(std::vector<Message> messages) {
    constexpr std::size_t kMostNeighbours = 32;
    std::ranges::stable_sort(messages, {}, [](const Message& each) { return each.time.end; });
    std::vector<std::pair<std::uint32_t, std::uint32_t>> pairs;
    std::vector<int> rivals(messages.size());
    for (std::uint32_t first = 0; first < messages.size(); ++first) {
      const Message& one = messages[first];
      for (std::uint32_t second = first + 1; second < std::min(messages.size(), first + kMostNeighbours);
           ++second) {
        const Message& other = messages[second];
        if (other.time.end - one.time.end > tolerance(one, other)) break;
        if (one.rank == other.rank || (one.op == other.op && one.op != CollectiveOp::sendrecv)) continue;
        pairs.emplace_back(first, second);
        ++rivals[first];
        ++rivals[second];
      }
    }
    const auto ranks_of = [&](auto pair) -> std::pair<RankIndex, RankIndex> {
      return std::minmax(messages[pair.first].rank, messages[pair.second].rank);
    };
    std::map<std::pair<RankIndex, RankIndex>, double> votes;
    for (const auto& pair : pairs) votes[ranks_of(pair)] += 1.0 / (rivals[pair.first] * rivals[pair.second]);
    std::ranges::stable_sort(pairs, {}, [&](auto pair) {
      return std::pair(-votes[ranks_of(pair)],
                       messages[pair.second].time.end - messages[pair.first].time.end);
    });
    for (const auto& [first, second] : pairs) {
      if (!is_matched(messages[first]) && !is_matched(messages[second]))
        join(messages[first], messages[second]);
    }
  }

  const Run& run_;
  Matching result_;
};

}  // namespace

std::vector<Rank> with_unnamed_messages(std::vector<Rank> ranks) {
  std::optional<Interval> counts;
  for (const Rank& rank : ranks) {
    if (!rank.traced) continue;
    const std::optional<std::ptrdiff_t> count = unnamed_in_a_step(rank);
    if (!(count > 0)) return ranks;
    counts = spanning(counts, {*count, *count});
  }
  // The stages at the ends have one neighbour, and the others two. Less than that is records that are
  // missing.
  if (!counts || 2 * counts->end < 3 * counts->start) return ranks;
  for (Rank& rank : ranks) {
    PackedList<Collective> named;
    for (Collective each : rank.collectives) {
      if (is_unnamed_kernel(each)) {
        each.op = CollectiveOp::sendrecv;
        each.purpose = Purpose::pipeline;
      }
      named.push_back(each);
    }
    rank.collectives = Collectives(std::move(named));
  }
  return ranks;
}

Matching match_messages(const Run& run, std::size_t match_count, QualityNotes& notes) {
  return MessageMatcher(run, match_count).match(notes);
}

}  // namespace ampscope
