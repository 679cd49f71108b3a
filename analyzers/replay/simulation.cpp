#include "analyzers/replay/simulation.hpp"

#include <algorithm>
#include <cmath>
#include <queue>
#include <tuple>

namespace ampscope {
namespace {

/// A place at which a rank launches an operation, or needs its result.
struct Mark {
  double place = 0;
  bool needs = false;  ///< At one place, launches come first, as in a batch of sends and receives.
  std::uint32_t operation = 0;
  std::uint32_t member = 0;

  auto operator<=>(const Mark&) const = default;
};

struct Wait {
  Mark mark;
  double end = 0;
};

struct RankState {
  double time = 0;
  double place = 0;
  std::size_t next = 0;  ///< Of its marks.
  double link_busy_until = 0;
  std::uint32_t plan = 0;  ///< Rises when the time at which it reaches its next mark changes.
  bool blocked = false;
  bool done = false;
  double waited = 0;
  double overlapped = 0;
  std::vector<Wait> waits;
};

struct MemberState {
  std::optional<double> launched;
  std::optional<double> end;
  std::size_t waits_before = 0;  ///< Of its rank, when it was launched.
};

struct OperationState {
  std::size_t missing = 0;  ///< Launches and predecessors.
  double queue_free = 0;
  std::optional<std::uint32_t> last_in_queue;
  std::optional<std::uint32_t> last_to_come;  ///< Nothing if it was the queue that held it up.
  std::optional<double> start;
};

class Player {
 public:
  Player(const StepGraph& graph, double slowdown)
      : graph_(graph), slowdown_(slowdown), marks_(graph.ranks.size()), followers_(graph.operations.size()) {
    first_member_.push_back(0);
    for (std::uint32_t index = 0; index < graph.operations.size(); ++index) {
      const Operation& operation = graph.operations[index];
      first_member_.push_back(first_member_.back() + operation.members.size());
      for (const std::uint32_t before : operation.after) followers_[before].push_back(index);
      for (std::uint32_t place = 0; place < operation.members.size(); ++place) {
        const Member& member = operation.members[place];
        const double last = graph.ranks[member.rank].work;
        const double launch = std::clamp(member.launch, 0.0, last);
        marks_[member.rank].push_back({launch, false, index, place});
        if (member.needed != kNever)
          marks_[member.rank].push_back({std::clamp(member.needed, launch, last), true, index, place});
      }
    }
    for (std::vector<Mark>& marks : marks_) std::ranges::sort(marks);
  }

  /// Gives each rank's end.
  std::vector<double> play(std::vector<double> starts) {
    starts_ = std::move(starts);
    ranks_.assign(graph_.ranks.size(), {});
    members_.assign(first_member_.back(), {});
    operations_.clear();
    for (const Operation& each : graph_.operations)
      operations_.push_back({each.members.size() + each.after.size()});
    for (std::uint32_t rank = 0; rank < ranks_.size(); ++rank) {
      ranks_[rank].time = starts_[rank];
      plan(rank);
    }
    // Collectives that were matched wrongly may wait for each other. The earliest then starts regardless.
    for (std::uint32_t stuck = 0;; ++stuck) {
      run_events();
      while (stuck < operations_.size() && operations_[stuck].start) ++stuck;
      if (stuck == operations_.size()) break;
      schedule(stuck);
    }
    std::vector<double> ends(ranks_.size());
    std::ranges::transform(ranks_, ends.begin(), &RankState::time);
    return ends;
  }

  void play_until_settled() {
    constexpr int kMostPlays = 6;
    const bool as_recorded = !graph_.replayed_ends.empty();
    std::vector<double> starts(graph_.ranks.size());
    if (as_recorded) std::ranges::transform(graph_.ranks, starts.begin(), &RankGraph::start);
    for (int plays = 0; plays < kMostPlays; ++plays) {
      std::vector<double> next = play(starts);
      for (std::size_t rank = 0; as_recorded && rank < next.size(); ++rank)
        next[rank] += graph_.ranks[rank].start - graph_.replayed_ends[rank];
      const double first = std::ranges::min(next);
      double moved = 0;
      for (std::size_t rank = 0; rank < next.size(); ++rank)
        moved = std::max(moved, std::abs((next[rank] -= first) - starts[rank]));
      if (moved <= duration_of(slowest()) / 2000) return;
      starts = std::move(next);
    }
  }

  SimulatedStep result() const {
    const auto busiest = std::ranges::max_element(graph_.ranks, {}, &RankGraph::work) - graph_.ranks.begin();
    const RankState& state = ranks_[static_cast<std::size_t>(busiest)];
    return {duration_of(slowest()), state.waited, state.overlapped};
  }

  Path path() const {
    // In a steady job the path is a cycle: the rank that starts it late is the one that ends it late.
    std::uint32_t last = slowest();
    for (int tries = 0; tries < 4; ++tries) {
      Path path{links_to(last)};
      const std::uint32_t first = path.links.front().rank;
      if (first == last && duration_of(last) >= 0.97 * duration_of(slowest())) return path;
      last = first;
    }
    Path path{links_to(slowest())};
    path.late_start = path.links.front().start - starts_[slowest()];
    return path;
  }

 private:
  struct Event {
    double time = 0;
    bool reaches_mark = false;  ///< Of a rank. If not, an operation starts.
    std::uint32_t index = 0;
    std::uint32_t plan = 0;

    auto operator<=>(const Event&) const = default;
  };

  double duration_of(std::size_t rank) const { return ranks_[rank].time - starts_[rank]; }
  std::uint32_t slowest() const {
    std::uint32_t found = 0;
    for (std::uint32_t rank = 1; rank < ranks_.size(); ++rank) {
      if (duration_of(rank) > duration_of(found)) found = rank;
    }
    return found;
  }
  std::size_t slot(std::uint32_t operation, std::uint32_t member) const {
    return first_member_[operation] + member;
  }

  double next_place(std::uint32_t rank) const {
    const std::size_t next = ranks_[rank].next;
    return next < marks_[rank].size() ? marks_[rank][next].place : graph_.ranks[rank].work;
  }

  void plan(std::uint32_t rank) {
    RankState& state = ranks_[rank];
    const double work = std::max(0.0, next_place(rank) - state.place);
    const double beside = std::clamp(state.link_busy_until - state.time, 0.0, work * slowdown_);
    events_.push({state.time + beside + (work - beside / slowdown_), true, rank, ++state.plan});
  }

  void work_until(RankState& state, double time) const {
    if (time <= state.time) return;
    const double beside = std::clamp(state.link_busy_until - state.time, 0.0, time - state.time);
    state.place += time - state.time - beside + beside / slowdown_;
    state.overlapped += beside;
    state.time = time;
  }

  void run_events() {
    while (!events_.empty()) {
      const Event event = events_.top();
      events_.pop();
      if (!event.reaches_mark) {
        start(event.index, event.time);
      } else if (RankState& state = ranks_[event.index]; event.plan == state.plan) {
        work_until(state, event.time);
        state.place = next_place(event.index);
        pass_marks(event.index);
      }
    }
  }

  void pass_marks(std::uint32_t rank) {
    RankState& state = ranks_[rank];
    for (; state.next < marks_[rank].size() && next_place(rank) <= state.place; ++state.next) {
      const Mark& mark = marks_[rank][state.next];
      if (!mark.needs) {
        launch(mark, state);
        continue;
      }
      const std::optional<double> end = members_[slot(mark.operation, mark.member)].end;
      state.blocked = !end;
      if (state.blocked) return;
      if (*end <= state.time) continue;
      state.waited += *end - std::exchange(state.time, *end);
      state.waits.push_back({mark, *end});
    }
    state.done = state.next == marks_[rank].size() && state.place >= graph_.ranks[rank].work;
    if (!state.done) plan(rank);
  }

  void launch(const Mark& mark, const RankState& rank) {
    const Member& member = graph_.operations[mark.operation].members[mark.member];
    MemberState& state = members_[slot(mark.operation, mark.member)];
    const bool is_overdue = operations_[mark.operation].start.has_value();
    state.launched = rank.time;
    state.waits_before = rank.waits.size();
    if (!member.waits_for_others || is_overdue) state.end = rank.time + member.delay + member.time;
    if (--operations_[mark.operation].missing == 0) schedule(mark.operation);
  }

  void schedule(std::uint32_t index) {
    OperationState& state = operations_[index];
    if (state.start) return;
    const std::vector<Member>& members = graph_.operations[index].members;
    state.start = state.queue_free;
    for (std::uint32_t place = 0; place < members.size(); ++place) {
      const std::optional<double> launched = members_[slot(index, place)].launched;
      if (!launched) continue;
      const double free = members[place].waits_for_others ? state.queue_free : 0;
      const double arrival = std::max(*launched, free) + members[place].delay;
      if (arrival < *state.start) continue;
      state.start = arrival;
      state.last_to_come = *launched >= free ? std::optional(place) : std::nullopt;
    }
    events_.push({*state.start, false, index});
  }

  void start(std::uint32_t index, double time) {
    const Operation& operation = graph_.operations[index];
    for (std::uint32_t place = 0; place < operation.members.size(); ++place) {
      const Member& member = operation.members[place];
      MemberState& own = members_[slot(index, place)];
      if (own.end || !own.launched) continue;
      own.end = time + member.time;
      RankState& rank = ranks_[member.rank];
      const bool is_working = !rank.blocked && !rank.done;
      if (is_working) work_until(rank, time);
      rank.link_busy_until = std::max(rank.link_busy_until, *own.end);
      if (is_working && slowdown_ != 1) plan(member.rank);
      if (rank.blocked) pass_marks(member.rank);
    }
    for (const std::uint32_t follower : followers_[index]) {
      OperationState& state = operations_[follower];
      if (state.start) continue;
      if (time + operation.transfer >= state.queue_free) {
        state.queue_free = time + operation.transfer;
        state.last_in_queue = index;
      }
      if (--state.missing == 0) schedule(follower);
    }
  }

  std::vector<PathLink> links_to(std::uint32_t rank) const {
    std::vector<PathLink> links;
    double time = ranks_[rank].time;
    double place = graph_.ranks[rank].work;
    std::size_t waits = ranks_[rank].waits.size();
    while (waits > 0 && links.size() < 4 * members_.size()) {
      const auto [mark, end] = ranks_[rank].waits[waits - 1];
      links.push_back({rank, end, time, {}, mark.place, place});
      time = end;
      std::uint32_t index = mark.operation;
      std::uint32_t member = mark.member;
      if (graph_.operations[index].members[member].waits_for_others) {
        while (!operations_[index].last_to_come && operations_[index].last_in_queue) {
          links.push_back({rank, operations_[index].queue_free, time, index});
          time = operations_[index].queue_free;
          index = *operations_[index].last_in_queue;
        }
        member = operations_[index].last_to_come.value_or(0);
      }
      const Member& cause = graph_.operations[index].members[member];
      const MemberState& state = members_[slot(index, member)];
      rank = cause.rank;
      links.push_back({rank, *state.launched, time, index});
      std::tie(time, place, waits) = std::tuple(*state.launched, cause.launch, state.waits_before);
    }
    links.push_back({rank, starts_[rank], time, {}, 0, place});
    std::ranges::reverse(links);
    return links;
  }

  const StepGraph& graph_;
  double slowdown_;
  std::vector<std::vector<Mark>> marks_;               ///< By rank.
  std::vector<std::vector<std::uint32_t>> followers_;  ///< These two are by operation.
  std::vector<std::size_t> first_member_;

  std::vector<double> starts_;
  std::vector<RankState> ranks_;
  std::vector<OperationState> operations_;
  std::vector<MemberState> members_;
  std::priority_queue<Event, std::vector<Event>, std::greater<>> events_;
};

}  // namespace

SimulatedStep simulate(const StepGraph& graph, double slowdown) {
  Player player(graph, slowdown);
  player.play_until_settled();
  return player.result();
}

std::vector<double> ends_from_recorded_starts(const StepGraph& graph, double slowdown) {
  std::vector<double> starts(graph.ranks.size());
  std::ranges::transform(graph.ranks, starts.begin(), &RankGraph::start);
  return Player(graph, slowdown).play(std::move(starts));
}

Path longest_path(const StepGraph& graph, double slowdown) {
  Player player(graph, slowdown);
  player.play_until_settled();
  return player.path();
}

}  // namespace ampscope
