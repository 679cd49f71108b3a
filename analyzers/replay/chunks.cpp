// A pipeline's schedule, laid out anew for another number of chunks.
#include <algorithm>
#include <map>
#include <set>

#include "analyzers/base/statistics.hpp"
#include "analyzers/replay/edits.hpp"

namespace ampscope {
namespace {

using Pair = std::pair<std::uint32_t, std::uint32_t>;
using Chain = std::vector<std::uint32_t>;  // Ranks, from the first stage to the last.

bool is_message(const Operation& operation) {
  return operation.purpose == Purpose::pipeline && is_point_to_point(operation.op);
}

/// Between each two neighbours, in the order in which they ended. Nothing if one has no known partner.
std::optional<std::map<Pair, std::vector<const Operation*>>> messages_of(const StepGraph& graph) {
  std::map<Pair, std::vector<const Operation*>> messages;
  for (const Operation& each : graph.operations) {
    if (!is_message(each)) continue;
    if (each.members.size() != 2) return std::nullopt;
    messages[std::minmax(each.members[0].rank, each.members[1].rank)].push_back(&each);
  }
  return messages;
}

/// A step's first message goes forward. Where its ends are not told apart, the sender has worked before it.
const Member& sender_of(const Operation& first) {
  const Member& one = first.members[0];
  const Member& other = first.members[1];
  if (one.receives != other.receives) return one.receives ? other : one;
  return one.launch > other.launch ? one : other;
}

/// Empty unless every rank that has messages is in one.
std::vector<Chain> chains_of(const StepGraph& graph,
                             const std::map<Pair, std::vector<const Operation*>>& messages) {
  std::map<std::uint32_t, std::vector<std::uint32_t>> neighbours;
  for (const auto& [pair, each] : messages) {
    neighbours[pair.first].push_back(pair.second);
    neighbours[pair.second].push_back(pair.first);
  }
  std::vector<Chain> chains;
  std::set<std::uint32_t> placed;
  for (const Operation& each : graph.operations) {
    if (!is_message(each) || placed.contains(each.members[0].rank)) continue;
    const bool both_are_ends =
        neighbours[each.members[0].rank].size() == neighbours[each.members[1].rank].size();
    Chain& chain = chains.emplace_back();
    std::optional<std::uint32_t> next =
        both_are_ends ? sender_of(each).rank
                      : each.members[neighbours[each.members[0].rank].size() == 1 ? 0 : 1].rank;
    while (next) {
      const std::uint32_t rank = *std::exchange(next, std::nullopt);
      if (neighbours[rank].size() > (chain.empty() ? 1U : 2U)) return {};
      chain.push_back(rank);
      placed.insert(rank);
      for (const std::uint32_t neighbour : neighbours[rank]) {
        if (!placed.contains(neighbour)) next = neighbour;
      }
    }
  }
  return chains;
}

/// A stage's passes as they were recorded, in places and sums of work.
struct Stage {
  double start = kNever;
  double end = 0;
  double forward = 0;
  double backward = 0;

  /// What lies between the passes comes with each chunk, whatever its size.
  double overhead() const { return std::max(0.0, end - start - forward - backward); }
};

Stage measure_stage(const RankGraph& rank, const std::vector<const Member*>& messages, bool is_first,
                    int chunks) {
  Stage stage;
  for (const Member* member : messages) {
    const double place = member->receives && member->was_awaited ? member->needed : member->launch;
    stage.start = std::min(stage.start, place);
    stage.end = std::max(stage.end, place);
  }
  Stage marked = stage;
  for (const PhaseSpan& span : rank.phases()) {
    const bool is_pass = span.phase == Phase::forward || span.phase == Phase::backward;
    if (!is_pass && !(span.phase == Phase::data && span.start > stage.start && span.end < stage.end))
      continue;
    (span.phase == Phase::backward ? marked.backward : marked.forward) += span.end - span.start;
    marked.start = std::min(marked.start, span.start);
    marked.end = std::max(marked.end, span.end);
  }
  if (marked.forward > 0 && marked.backward > 0) return marked;
  // Backward is then taken as twice forward. The first stage has one of each outside its messages.
  if (is_first) {
    const double chunk = chunks > 1 ? (stage.end - stage.start) / (chunks - 1) : 3 * stage.start;
    stage.start = std::max(0.0, stage.start - chunk / 3);
    stage.end = std::min(rank.work, stage.end + 2 * chunk / 3);
  }
  stage.forward = (stage.end - stage.start) / 3;
  stage.backward = 2 * stage.forward;
  return stage;
}

/// How the recorded messages behaved, as medians.
struct Habits {
  double transfer = 0;
  double senders_share = 1;  ///< Of the transfer, for which the sender is busy.
  double delay = 0;
  bool sends_block = false;
  bool receives_early = false;
};

Habits habits_of(const std::vector<const Operation*>& messages, double pass) {
  std::vector<double> transfers;
  std::vector<double> shares;
  std::vector<double> delays;
  std::array<std::vector<double>, 2> leads;
  for (const Operation* each : messages) {
    transfers.push_back(each->transfer);
    shares.push_back(
        std::min(1.0, share(std::min(each->members[0].time, each->members[1].time), each->transfer)));
    for (const Member& member : each->members) {
      delays.push_back(member.delay);
      leads[member.receives ? 1 : 0].push_back(std::min(member.needed - member.launch, 1e18));
    }
  }
  return {*median(transfers), *median(shares), *median(delays), *median(leads[0]) < pass / 4,
          median(leads[1]) > pass / 2};
}

class Scheduler {
 public:
  Scheduler(const StepGraph& graph, const Workload& workload, int chunks, double latency)
      : graph_(graph),
        recorded_(*workload.chunks),
        chunks_(static_cast<std::size_t>(chunks)),
        latency_(latency),
        alternates_(alternates_passes(workload)),
        messages_(*messages_of(graph)),
        warps_(graph.ranks.size()),
        last_backward_(graph.ranks.size()) {
    for (const Chain& chain : chains_of(graph, messages_)) lay_out(chain);
  }

  void apply_to(StepGraph& graph) && {
    graph.remove_operations([&graph](std::size_t index) { return is_message(graph.operations[index]); });
    apply_warps(warps_, graph);
    // Gradients are whole only in the last chunk's backward pass.
    for (Operation& each : graph.operations) {
      for (Member& member : each.members) {
        if (each.reduces_whole_gradients())
          member.launch = std::max(member.launch, last_backward_[member.rank]);
      }
    }
    const auto first = static_cast<std::uint32_t>(graph.operations.size());
    for (Operation& each : added_) {
      for (std::uint32_t& before : each.after) before += first;
      graph.operations.push_back(std::move(each));
    }
  }

 private:
  /// The messages between a stage and the next: first all that go forward, then all that come back.
  struct Border {
    std::size_t first = 0;
    Habits habits;
  };

  std::size_t message(const Border& border, bool backward, std::size_t chunk) const {
    return border.first + (backward ? chunks_ : 0) + chunk;
  }

  Border add_border(const Chain& chain, std::size_t stage, double pass) {
    const std::vector<const Operation*>& recorded = messages_.at(std::minmax(chain[stage], chain[stage + 1]));
    const Border border{added_.size(), habits_of(recorded, pass)};
    const double size = share(recorded_, chunks_);
    const double transfer =
        std::lerp(std::min(latency_, border.habits.transfer), border.habits.transfer, size);
    for (std::size_t index = 0; index < 2 * chunks_; ++index) {
      const bool backward = index >= chunks_;
      Operation& each = added_.emplace_back(Operation{.op = CollectiveOp::sendrecv,
                                                      .purpose = Purpose::pipeline,
                                                      .ranks = 2,
                                                      .bytes = recorded.front()->bytes * size,
                                                      .transfer = transfer});
      each.members = {{.rank = chain[stage + (backward ? 1 : 0)],
                       .delay = border.habits.delay,
                       .time = transfer * border.habits.senders_share},
                      {.rank = chain[stage + (backward ? 0 : 1)],
                       .delay = border.habits.delay,
                       .time = transfer,
                       .receives = true}};
      if (index % chunks_ > 0) each.after.push_back(static_cast<std::uint32_t>(added_.size() - 2));
      // In the steady part of 1F1B, a chunk's activations cross an earlier one's gradients.
      const std::size_t ahead = chain.size() - 1 - stage;
      if (graph_.messages_take_turns && alternates_ && !backward && index >= ahead)
        each.after.push_back(static_cast<std::uint32_t>(message(border, true, index - ahead)));
    }
    return border;
  }

  void lay_out(const Chain& chain) {
    std::vector<Stage> stages;
    std::vector<Border> borders;
    for (std::size_t index = 0; index < chain.size(); ++index) {
      std::vector<const Member*> own;
      for (const std::size_t neighbour : {index - 1, index + 1}) {
        if (neighbour >= chain.size()) continue;
        for (const Operation* each : messages_.at(std::minmax(chain[index], chain[neighbour])))
          own.push_back(&*std::ranges::find(each->members, chain[index], &Member::rank));
      }
      stages.push_back(measure_stage(graph_.ranks[chain[index]], own, index == 0, recorded_));
      if (index + 1 < chain.size())
        borders.push_back(add_border(chain, index, stages.back().forward / recorded_));
    }
    for (std::size_t index = 0; index < chain.size(); ++index) {
      schedule(chain[index], stages[index], index > 0 ? &borders[index - 1] : nullptr,
               index < borders.size() ? &borders[index] : nullptr,
               alternates_ ? std::min(chunks_, chain.size() - index) : chunks_);
    }
  }

  /// `in_flight` is how many chunks the stage runs forward before the first comes back.
  void schedule(std::uint32_t rank, const Stage& stage, const Border* before, const Border* after,
                std::size_t in_flight) {
    const double overhead = stage.overhead() / (2 * recorded_);
    const auto count = static_cast<double>(chunks_);
    const double end = stage.start + stage.forward + stage.backward + 2 * count * overhead;
    warps_[rank].lengthen(stage.start, stage.end, end - stage.end);
    double place = stage.start;
    double previous = place;
    for (std::array<std::size_t, 2> done{}; done[1] < chunks_;) {
      const bool backward = done[0] == chunks_ || done[0] - done[1] == in_flight;
      const std::size_t chunk = done[backward ? 1 : 0]++;
      if (const Border* source = backward ? after : before) {
        Member& receiver = added_[message(*source, backward, chunk)].members[1];
        receiver.launch = source->habits.receives_early ? previous : place;
        receiver.needed = place;
      }
      previous = last_backward_[rank] = place;
      place += overhead + (backward ? stage.backward : stage.forward) / count;
      if (const Border* target = backward ? before : after) {
        Member& sender = added_[message(*target, backward, chunk)].members[0];
        sender.launch = place;
        sender.needed = target->habits.sends_block ? place : end;
      }
    }
  }

  const StepGraph& graph_;
  int recorded_;
  std::size_t chunks_;
  double latency_;
  bool alternates_;
  std::map<Pair, std::vector<const Operation*>> messages_;
  std::vector<Warp> warps_;
  std::vector<double> last_backward_;
  std::vector<Operation> added_;
};

}  // namespace

bool has_plain_pipeline(const StepGraph& graph, int chunks) {
  const auto messages = messages_of(graph);
  return messages && !chains_of(graph, *messages).empty() &&
         std::ranges::all_of(*messages, [chunks](const auto& each) {
           return std::ssize(each.second) == 2 * std::int64_t{chunks};
         });
}

bool alternates_passes(const Workload& workload) {
  if (workload.job.schedule) return workload.job.schedule == Schedule::one_forward_one_backward;
  return std::ranges::any_of(workload.usual_step().ranks, [](const RankGraph& rank) {
    const std::vector<PhaseSpan> spans = rank.phases();
    const auto backward = std::ranges::find(spans, Phase::backward, &PhaseSpan::phase);
    return std::ranges::count(backward, spans.end(), Phase::forward, &PhaseSpan::phase) > 0;
  });
}

void set_chunks(StepGraph& graph, const Workload& workload, int chunks, double latency) {
  Scheduler(graph, workload, chunks, latency).apply_to(graph);
}

}  // namespace ampscope
