#include "analyzers/replay/graph_builder.hpp"

#include <algorithm>
#include <map>
#include <tuple>

#include "analyzers/replay/simulation.hpp"
#include "tracer/records/vocabulary.hpp"

namespace ampscope {
namespace {

/// Times that are rounded to microseconds make neighbours overlap by this much.
constexpr Nanoseconds kRounding = 2'000;

double real(Nanoseconds time) { return static_cast<double>(time); }

/// A collective on one rank. Its times are on the common clock.
struct Seen {
  std::uint32_t rank = 0;
  Collective collective;
  Interval time;
  Nanoseconds ready = 0;
  Interval wait;  ///< In which its rank stood still until it had ended.
};

struct Recorded {
  std::vector<Seen> members;
  Nanoseconds start = 0;  ///< Of the transfer.
  Nanoseconds end = 0;

  const Collective& first() const { return members.front().collective; }
  /// Tells sets of ranks apart, without a look at each of thousands.
  auto ranks() const { return std::tuple(members.size(), members.front().rank, members.back().rank); }
  bool is_message() const { return is_point_to_point(first().op); }
  const Seen* receiver() const {
    const auto found =
        std::ranges::find(members, CollectiveOp::recv, [](const Seen& each) { return each.collective.op; });
    return found != members.end() ? &*found : nullptr;
  }
};

/// Turns a rank's times into places.
class WorkClock {
 public:
  WorkClock(Interval step, const IntervalSet& waits, const IntervalSet& link_busy, double slowdown) {
    const IntervalSet working = IntervalSet({step}).without(waits);
    const IntervalSet slowed = working.without(working.without(link_busy));
    const IntervalSet free = working.without(link_busy);
    for (const Interval part : free.parts()) parts_.push_back({part, 1});
    for (const Interval part : slowed.parts()) parts_.push_back({part, 1 / slowdown});
    std::ranges::inplace_merge(parts_, parts_.begin() + std::ssize(free.parts()), {},
                               [](const Part& part) { return part.time.start; });
    for (std::size_t index = 1; index < parts_.size(); ++index)
      parts_[index].before = parts_[index - 1].until(parts_[index - 1].time.end);
  }

  double operator()(Nanoseconds time) const {
    const auto after =
        std::ranges::upper_bound(parts_, time, {}, [](const Part& part) { return part.time.start; });
    return after == parts_.begin() ? 0 : std::prev(after)->until(time);
  }

 private:
  struct Part {
    Interval time;
    double speed = 1;
    double before = 0;

    double until(Nanoseconds moment) const {
      return before + speed * real(std::min(moment, time.end) - time.start);
    }
  };
  std::vector<Part> parts_;
};

/// A rank while its graph is built.
struct Side {
  const Rank* rank = nullptr;
  const StepWork* work = nullptr;
  Interval time;
  std::vector<WorkPiece> pieces;
  IntervalSet compute;
  IntervalSet waits;
  /// Its part in each operation, as the operation's index and its own among the members.
  std::vector<std::pair<std::uint32_t, std::uint32_t>> parts;
};

bool is_host_bound(const Rank& rank, const StepWork& work) {
  const Lane& lane = *rank.main_lane();
  if (!work.number || lane.idle.empty()) return false;
  const TimeBy<IdleCause>& idle =
      lane.idle[static_cast<std::size_t>(rank.find_step(*work.number) - rank.steps.data())];
  return idle[IdleCause::launch_bound] + idle[IdleCause::input] >= work.time.length() / 10;
}

/// Whether the GPU would have stood still at this moment in any case, since its next kernel came much later.
bool waits_for_host(const Side& side, Nanoseconds moment) {
  constexpr Nanoseconds kMuchLater = 50'000;
  const auto after = std::ranges::upper_bound(side.pieces, moment, {},
                                              [](const WorkPiece& each) { return each.time.start; });
  if (after == side.pieces.begin()) return false;
  return std::prev(after)->kind == WorkKind::host && std::prev(after)->time.end > moment + kMuchLater;
}

/// A collective's last stretch with no compute beside it. Its end may be recorded a moment after compute has
/// gone on, by rounding or by a callback, and the stretch then gives the true end.
Interval wait_in(Interval time, const IntervalSet& compute, bool on_gpu) {
  const Nanoseconds moment = std::min<Nanoseconds>(on_gpu ? kRounding : 500'000, time.length() / 10);
  const IntervalSet idle = IntervalSet({time}).without(compute.within(time));
  Interval longest{time.end, time.end};
  for (const Interval part : idle.parts()) {
    if (part.end + moment >= time.end && part.length() > longest.length()) longest = part;
  }
  return longest;
}

/// What is prefetched is needed when the next of its kind is sent for. A pass's last has no next, and is
/// taken to be needed as long after its launch as the one before it was.
double need_of_prefetched(const Member& member, const std::vector<double>& launches,
                          const std::vector<PhaseSpan>& spans, double last_place) {
  const auto next = std::ranges::lower_bound(launches, member.needed);
  const double at_next = next != launches.end() ? *next : last_place;
  const auto own = std::ranges::lower_bound(launches, member.launch);
  const auto pass = std::ranges::upper_bound(spans, member.launch, {}, &PhaseSpan::end);
  if (own == launches.begin() || pass == spans.end() || at_next < pass->end) return at_next;
  const double like_the_last = 2 * member.launch - *std::prev(own);
  return like_the_last >= member.needed ? std::min(at_next, like_the_last) : at_next;
}

class Builder {
 public:
  Builder(const Run& run, double slowdown) : run_(run), slowdown_(slowdown) {}

  StepGraph build(const Layout& layout, std::optional<std::int64_t> number) && {
    graph_.number = number;
    add_ranks(layout);
    if (sides_.empty()) return std::move(graph_);
    find_operations();
    for (std::uint32_t rank = 0; rank < sides_.size(); ++rank) find_waits(rank);
    for (std::uint32_t index = 0; index < recorded_.size(); ++index) add_operation(index);
    for (std::uint32_t rank = 0; rank < sides_.size(); ++rank) place(rank);
    // Clocks that nothing links may be hours apart.
    if (std::ranges::max(graph_.ranks, {}, &RankGraph::start).start <= 2 * real(graph_.measured))
      graph_.replayed_ends = ends_from_recorded_starts(graph_, slowdown_);
    return std::move(graph_);
  }

 private:
  void add_ranks(const Layout& layout) {
    std::vector<std::size_t> peers(run_.ranks.size());
    for (std::size_t set = 0; set < layout.peers.size(); ++set) {
      for (const RankIndex index : layout.peers[set]) peers[index.get()] = set;
    }
    for (std::size_t index = 0; index < run_.ranks.size(); ++index) {
      const Rank& rank = run_.ranks[index];
      const auto work = std::ranges::find(rank.work.steps, graph_.number, &StepWork::number);
      if (work == rank.work.steps.end()) continue;
      const auto aligned = [&rank](Interval time) {
        return Interval{rank.clock.aligned(time.start), rank.clock.aligned(time.end)};
      };
      Side& side = sides_.emplace_back(Side{&rank, &*work, aligned(work->time)});
      side.pieces.reserve(work->end_piece - work->first_piece);
      for (std::size_t piece = work->first_piece; piece < work->end_piece; ++piece) {
        WorkPiece& added = side.pieces.emplace_back(rank.work.pieces[piece]);
        added.time = aligned(added.time);
        if (added.kind == WorkKind::compute) side.compute.append(added.time);
      }
      graph_.ranks.push_back(
          {.number = rank.number, .peers = peers[index], .host_bound = is_host_bound(rank, *work)});
      graph_.origin = sides_.size() == 1 ? side.time.start : std::min(graph_.origin, side.time.start);
      graph_.measured = std::max(graph_.measured, work->time.length());
      graph_.has_modules = graph_.has_modules || work->has_modules;
    }
  }

  void find_operations() {
    std::map<MatchIndex, std::size_t> matched;
    for (std::uint32_t index = 0; index < sides_.size(); ++index) {
      const Rank& rank = *sides_[index].rank;
      for (const Collective& each : rank.collectives.launched_in(sides_[index].work->host)) {
        // On one rank, NCCL runs no kernel.
        if (!each.measured() && (each.open || each.ranks != 1)) continue;
        if (each.device && each.device != rank.main_lane()->device) continue;
        const Interval own = each.timed ? each.time : Interval{each.ready, each.ready};
        const Interval time{rank.clock.aligned(own.start), rank.clock.aligned(own.end)};
        const std::size_t place =
            each.match ? matched.try_emplace(*each.match, recorded_.size()).first->second : recorded_.size();
        if (place == recorded_.size()) recorded_.emplace_back();
        const Interval wait = wait_in(time, sides_[index].compute, each.device.has_value());
        recorded_[place].members.push_back({index,
                                            each,
                                            {time.start, wait.end},
                                            std::min(rank.clock.aligned(each.ready), time.start),
                                            wait});
      }
    }
    std::ranges::for_each(recorded_, settle_end);
    std::ranges::stable_sort(recorded_, {}, &Recorded::end);
    for (std::uint32_t index = 0; index < recorded_.size(); ++index) {
      for (std::uint32_t member = 0; member < recorded_[index].members.size(); ++member)
        sides_[recorded_[index].members[member].rank].parts.emplace_back(index, member);
    }
  }

  static void settle_end(Recorded& operation) {
    const auto [first, last] =
        std::ranges::minmax_element(operation.members, {}, [](const Seen& each) { return each.time.end; });
    operation.end = (synchronises_ranks(operation.first().op) ? first : last)->time.end;
    if (!operation.is_message() || operation.first().device) return;
    // A host sees the end of a message only when it asks, which a sender may do much later.
    operation.end = (operation.receiver() != nullptr ? *operation.receiver() : *first).time.end;
    for (Seen& member : operation.members)
      member.wait.end = member.time.end = std::clamp(operation.end, member.time.start, member.time.end);
  }

  void find_waits(std::uint32_t rank) {
    Side& side = sides_[rank];
    std::vector<Interval> waits;
    for (const auto& [index, member] : side.parts) {
      Seen& seen = recorded_[index].members[member];
      seen.wait = seen.wait.clipped_to(side.time);
      const bool host_was_later =
          graph_.ranks[rank].host_bound && seen.collective.device && waits_for_host(side, seen.time.end);
      // One that outlasts the step was not needed in it.
      if (host_was_later || seen.time.end > side.time.end + kRounding) seen.wait = {};
      if (seen.wait.length() > 0) waits.push_back(seen.wait);
    }
    side.waits = IntervalSet(std::move(waits));
  }

  /// The wait that holds this moment, or the moment alone.
  static Interval wait_around(const Side& side, Nanoseconds moment) {
    const auto wait = std::ranges::lower_bound(side.waits.parts(), moment, {}, &Interval::end);
    return wait != side.waits.parts().end() && wait->start <= moment ? *wait : Interval{moment, moment};
  }

  /// Whether the later of two operations of a rank has the earlier one before it in its queue.
  bool queues_behind(std::uint32_t later, const Seen& own, std::uint32_t earlier, const Seen& theirs) {
    const Recorded& operation = recorded_[later];
    const Recorded& other = recorded_[earlier];
    const Collective& one = own.collective;
    if (operation.is_message() != other.is_message() || one.device != theirs.collective.device) return false;
    const bool same_ranks = operation.ranks() == other.ranks();
    // A stream runs one at a time.
    if (one.device)
      return same_ranks && one.group == theirs.collective.group &&
             theirs.time.end <= own.time.start + kRounding;
    if (!operation.is_message()) {
      // Gloo runs two at a time on one link. A small one overtakes a large one without holding it up.
      return one.group == theirs.collective.group &&
             (theirs.collective.launch <= one.launch || theirs.collective.bytes >= one.bytes.value_or(0) / 4);
    }
    if (!same_ranks || one.op == theirs.collective.op) return same_ranks;
    // Gloo asks for a message over the connection that the other direction's data fills.
    const Nanoseconds arrival =
        std::max(operation.members.front().time.start, operation.members.back().time.start);
    const Nanoseconds transfer = other.end - other.start;
    const bool took_turns = operation.members.size() == 2 && other.end - arrival > transfer / 2 &&
                            operation.end - other.end > transfer / 2;
    graph_.messages_take_turns = graph_.messages_take_turns || took_turns;
    return took_turns;
  }

  void add_predecessors(std::uint32_t index, const Seen& seen, std::vector<std::uint32_t>& after) {
    constexpr std::ptrdiff_t kFarthest = 16;
    const Side& side = sides_[seen.rank];
    const Nanoseconds launched = std::max(side.time.start, wait_around(side, seen.ready).start);
    const auto own = std::ranges::lower_bound(side.parts, std::pair(index, std::uint32_t{0}));
    bool in_queue = false;
    bool held_up = false;
    for (auto part = own; part != side.parts.begin() && own - part < kFarthest && !(in_queue && held_up);) {
      --part;
      const Seen& theirs = recorded_[part->first].members[part->second];
      const bool queues = !in_queue && queues_behind(index, seen, part->first, theirs);
      // It began only once another had ended, as after a wait for it or for its stream.
      const bool holds_up =
          !held_up && theirs.time.end > launched &&
          std::max(theirs.time.end, recorded_[part->first].end) <= seen.time.start + kRounding;
      if (!queues && !holds_up) continue;
      in_queue = in_queue || queues;
      held_up = held_up || holds_up;
      if (std::ranges::count(after, part->first) == 0) after.push_back(part->first);
    }
  }

  Operation described(const Recorded& recorded) const {
    const Collective& first = recorded.first();
    const Match match = run_.match_of(first).value_or(lone_match(first, run_.world_size));
    const auto type = canonical_dtype(run_.text(match.dtype));
    const auto host = [this](const Seen& each) -> const std::string& {
      return sides_[each.rank].rank->traced->host;
    };
    return {.op = counted_as(match.op),
            .purpose = first.purpose,
            .ranks = recorded.is_message() ? 2 : match.ranks,
            .bytes = real(std::max<std::int64_t>(0, match.bytes.value_or(0))),
            .element_bytes = type ? real(type->bytes) : 0,
            .crosses_hosts = !match.complete || std::ranges::any_of(recorded.members, [&](const Seen& each) {
              return host(each) != host(recorded.members.front());
            })};
  }

  void add_operation(std::uint32_t index) {
    Recorded& recorded = recorded_[index];
    Operation operation = described(recorded);
    for (const Seen& seen : recorded.members) add_predecessors(index, seen, operation.after);
    Nanoseconds queue_free = std::numeric_limits<Nanoseconds>::min();
    for (const std::uint32_t before : operation.after)
      queue_free = std::max(queue_free, recorded_[before].end);
    Nanoseconds last_arrival = std::numeric_limits<Nanoseconds>::min();
    for (const Seen& seen : recorded.members)
      last_arrival = std::max({last_arrival, seen.time.start, sides_[seen.rank].time.start});
    recorded.start = std::max(last_arrival, queue_free);
    operation.transfer = real(std::max<Nanoseconds>(0, recorded.end - recorded.start));

    for (Seen& seen : recorded.members) {
      const Side& side = sides_[seen.rank];
      // A kernel that was free to start, and let compute go first, depended on that compute.
      const Nanoseconds free = std::max(seen.ready, queue_free);
      if (seen.collective.device && seen.time.start > free + kRounding &&
          side.compute.length_within(Interval{free, seen.time.start}) > (seen.time.start - free) / 2)
        seen.ready = seen.time.start;
      // A sender may be done once its data is in a buffer, and a broadcast's root likewise.
      const bool waits = synchronises_ranks(operation.op) || seen.time.end >= last_arrival;
      const Nanoseconds launched = std::max(side.time.start, wait_around(side, seen.ready).start);
      operation.members.push_back(
          {.rank = seen.rank,
           .delay = real(std::max<Nanoseconds>(
               0, seen.time.start - (waits ? std::max(launched, queue_free) : launched))),
           .time = real(waits ? seen.time.end - recorded.start : seen.time.length()),
           .waits_for_others = waits,
           .was_awaited = seen.wait.length() > 0,
           .receives = seen.collective.op == CollectiveOp::recv});
    }
    // Only a sender may be done while its message is still in the queue. For others that is the clocks'
    // error.
    for (Member& member : operation.members)
      member.time = recorded.is_message() ? member.time : std::max(0.0, member.time);
    graph_.operations.push_back(std::move(operation));
  }

  void place(std::uint32_t index) {
    const Side& side = sides_[index];
    std::vector<Interval> busy;
    for (const auto& [operation, member] : side.parts) {
      if (graph_.operations[operation].members[member].waits_for_others)
        busy.push_back({recorded_[operation].start,
                        std::max(recorded_[operation].start, recorded_[operation].members[member].time.end)});
    }
    const WorkClock clock(side.time, side.waits, IntervalSet(std::move(busy)), slowdown_);
    RankGraph& rank = graph_.ranks[index];
    rank.start = real(side.time.start - graph_.origin);
    rank.work = clock(side.time.end);
    auto pieces = std::make_shared<std::vector<Piece>>();
    pieces->reserve(side.pieces.size());
    for (const WorkPiece& each : side.pieces) {
      const Piece piece{
          clock(each.time.start), clock(each.time.end), each.kind, each.phase, each.kernel, each.module};
      if (piece.end > piece.start) pieces->push_back(piece);
    }
    rank.pieces = std::move(pieces);

    for (const auto& [operation, place] : side.parts) {
      const Seen& seen = recorded_[operation].members[place];
      Member& member = graph_.operations[operation].members[place];
      member.launch = clock(seen.ready);
      if (seen.time.end <= side.time.end + kRounding)
        member.needed = std::max(member.launch, clock(seen.time.end));
    }
    drop_chance_waits(side);
    find_needs(side, rank);
  }

  /// A reduction that merely ends while its rank waits for something else is not what the rank waits for.
  void drop_chance_waits(const Side& side) {
    std::map<Nanoseconds, std::pair<Nanoseconds, Purpose>> last_in_wait;
    const auto wait_of = [&side](const Seen& seen) { return wait_around(side, seen.wait.end).start; };
    for (const auto& [operation, place] : side.parts) {
      const Seen& seen = recorded_[operation].members[place];
      if (seen.wait.length() <= 0) continue;
      const std::pair own(seen.wait.end, graph_.operations[operation].purpose);
      auto& last = last_in_wait.try_emplace(wait_of(seen), own).first->second;
      last = std::max(last, own);
    }
    for (const auto& [operation, place] : side.parts) {
      Member& member = graph_.operations[operation].members[place];
      if (member.was_awaited && graph_.operations[operation].purpose == Purpose::gradients)
        member.was_awaited =
            last_in_wait.at(wait_of(recorded_[operation].members[place])).second == Purpose::gradients;
    }
  }

  /// A collective that compute hid does not show where it is needed, which matters once it takes longer.
  void find_needs(const Side& side, const RankGraph& rank) {
    std::map<Purpose, std::vector<double>> launches;
    double last_gradient = 0;
    for (const auto& [index, place] : side.parts) {
      const Operation& operation = graph_.operations[index];
      const Member& member = operation.members[place];
      launches[operation.purpose].push_back(member.launch);
      if (operation.purpose != Purpose::gradients) continue;
      launches[Purpose::parameters].push_back(member.launch);
      if (member.needed != kNever) last_gradient = std::max(last_gradient, member.needed);
    }
    for (auto& [purpose, places] : launches) std::ranges::sort(places);
    std::vector<double> next_uses;
    bool has_optimizer = false;
    const std::vector<PhaseSpan> spans = rank.phases();
    for (const PhaseSpan& span : spans) {
      if (span.phase == Phase::optimizer || span.phase == Phase::forward) next_uses.push_back(span.start);
      has_optimizer = has_optimizer || span.phase == Phase::optimizer;
    }
    const auto next_of = [&rank](const std::vector<double>& places, double from) {
      const auto next = std::ranges::lower_bound(places, from);
      return next != places.end() ? *next : rank.work;
    };
    for (const auto& [index, place] : side.parts) {
      Operation& operation = graph_.operations[index];
      Member& member = operation.members[place];
      const Collective& own = recorded_[index].members[place].collective;
      if (member.was_awaited || member.needed == kNever) continue;
      if (operation.purpose == Purpose::gradients) {
        member.needed = std::min(next_of(next_uses, member.needed), has_optimizer ? kNever : last_gradient);
      } else if (own.op == CollectiveOp::send) {
        member.needed = rank.work;
      } else if (own.timed) {
        member.needed = need_of_prefetched(member, launches[operation.purpose], spans, rank.work);
      }
    }
  }

  const Run& run_;
  double slowdown_;
  StepGraph graph_;
  std::vector<Side> sides_;         ///< Beside the graph's ranks.
  std::vector<Recorded> recorded_;  ///< Beside its operations.
};

}  // namespace

StepGraph build_graph(const Run& run, const Layout& layout, std::optional<std::int64_t> number,
                      double slowdown) {
  return Builder(run, slowdown).build(layout, number);
}

}  // namespace ampscope
