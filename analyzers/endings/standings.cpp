#include "analyzers/endings/standings.hpp"

#include <algorithm>
#include <map>

namespace ampscope {
namespace {

/// One from a standstill that the rank has come out of says nothing of where it stopped.
const Stack* stack_of(const Rank& rank) {
  const std::optional<Stack>& own = rank.stop.stack;
  if (own && (own->time >= rank.last_progress || own->cause == StackCause::exception ||
              own->cause == StackCause::signal))
    return &*own;
  const auto log =
      std::ranges::find_if(rank.logs, [](const Log& each) { return each.stop.stack.has_value(); });
  return log == rank.logs.end() ? nullptr : &*log->stop.stack;
}

}  // namespace

bool has_dump(const Rank& rank) {
  return std::ranges::any_of(rank.logs, [](const Log& log) { return log.stop.shows_queues(); });
}

bool has_failed(const Rank& rank) {
  return rank.traced && rank.traced->shows.liveness && rank.stop.ending.is_failure(rank.traced->state);
}

std::optional<Phase> phase_of(const Rank& rank) {
  std::optional<Phase> phase = rank.has_phases ? std::optional(Phase::outside) : std::nullopt;
  for (const OpenRange& range : rank.open_ranges) phase = range.phase ? range.phase : phase;
  return phase;
}

std::optional<Pause> pause_of(const Rank& rank) {
  for (const OpenRange& range : rank.open_ranges) {
    if (const auto pause = from_name<Pause>(range.name); pause && pause <= Pause::compilation) return pause;
  }
  return std::nullopt;
}

CollectiveName name_of(const Run& run, const Collective& collective) {
  return {collective.op, collective.sequence, collective.bytes, run.text(collective.group)};
}

CollectiveName name_of(const PendingCollective& pending) {
  return {pending.op, pending.sequence, pending.bytes, pending.group, pending.elements, pending.dtype};
}

bool needs_equal_sizes(CollectiveOp op) {
  return op == CollectiveOp::allreduce || op == CollectiveOp::broadcast || op == CollectiveOp::reduce;
}

bool is_same_call(const CollectiveName& left, const CollectiveName& right) {
  using enum CollectiveOp;
  if (left.group != right.group || left.sequence != right.sequence) return false;
  // Some of a watchdog's lines give only the number.
  if (left.op == unknown || right.op == unknown) return true;
  if (left.op != right.op) return false;
  const auto agree = [](const auto& one, const auto& other) { return !one || !other || one == other; };
  const bool sizes_may_differ = left.op == alltoall || left.op == gather || left.op == scatter;
  return sizes_may_differ || (agree(left.bytes, right.bytes) && agree(left.elements, right.elements) &&
                              (left.dtype.empty() || right.dtype.empty() || left.dtype == right.dtype));
}

RankStanding standing_of(const Run& run, const Rank& rank) {
  const Process& process = rank.process();
  RankStanding standing{.rank = rank.number,
                        .state = process.state,
                        .ending = rank.stop.ending,
                        .host = process.host,
                        .pid = process.pid};
  if (rank.traced) standing.still_for = rank.last_seen() - rank.last_progress;
  if (!rank.collectives.empty()) standing.last_collective = name_of(run, rank.collectives.back());
  for (const Log& log : rank.logs) {
    if (!log.stop.pending.empty()) standing.last_collective = name_of(log.stop.pending.front());
  }
  if (!rank.steps.empty()) standing.step = rank.steps.back().number + 1;
  for (const OpenRange& range : rank.open_ranges) {
    standing.open_ranges.push_back(range.name);
    if (!range.step) continue;
    standing.step = range.step;
    standing.is_inside_step = true;
  }
  if (const Stack* stack = stack_of(rank)) {
    standing.stack_cause = stack->cause;
    standing.stack = frames_of(stack->frames);
  }
  return standing;
}

std::vector<RankStanding> unfinished_standings(const Run& run) {
  const auto unfinished = [](const Rank& rank) {
    return (rank.traced && rank.traced->state != ProcessState::finished) || has_failed(rank) ||
           !rank.open_ranges.empty() || std::ranges::any_of(rank.collectives, &Collective::open) ||
           std::ranges::any_of(rank.logs, [](const Log& log) {
             return log.stop.shows_queues() && log.process.state != ProcessState::finished;
           });
  };
  std::vector<RankStanding> standings;
  if (std::ranges::none_of(run.ranks, unfinished)) return standings;
  for (const Rank& rank : run.ranks) {
    if (rank.traced || has_dump(rank)) standings.push_back(standing_of(run, rank));
  }
  return standings;
}

std::vector<RanksWithStack> group_by_stack(const std::vector<RankStanding>& standings,
                                           const std::set<RankNumber>& first) {
  std::map<std::vector<Frame>, std::vector<RankNumber>> ranks_by_stack;
  for (const RankStanding& each : standings) {
    if (!each.stack.empty()) ranks_by_stack[each.stack].push_back(each.rank);
  }
  std::vector<RanksWithStack> groups;
  groups.reserve(ranks_by_stack.size());
  for (auto& [stack, ranks] : ranks_by_stack) groups.push_back({std::move(ranks), stack});
  std::ranges::sort(groups, {}, [&first](const RanksWithStack& group) {
    const bool is_first =
        std::ranges::any_of(group.ranks, [&](RankNumber rank) { return first.contains(rank); });
    return std::tuple(!is_first, group.ranks.size(), group.ranks.front());
  });
  return groups;
}

}  // namespace ampscope
