#include "analyzers/process/purposes.hpp"

#include <algorithm>

namespace ampscope {
namespace {

using enum CollectiveOp;

bool is_reduction(CollectiveOp op) { return op == allreduce || op == reducescatter || op == reduce; }

bool serves(GroupRole role, Purpose purpose) {
  if (purpose == Purpose::gradients || purpose == Purpose::parameters) return role == GroupRole::data;
  if (purpose == Purpose::activations) return role == GroupRole::tensor || role == GroupRole::context;
  return purpose == Purpose::experts && role == GroupRole::expert;
}

/// Losses, norms and flags, and DDP's map of unused parameters. A bucket may be as small as those.
bool is_bookkeeping(const Collective& collective, const ProcessTrace& trace) {
  constexpr std::int64_t kFewValues = 64;
  const std::string_view dtype = trace.strings[collective.dtype];
  if (collective.op == barrier || (is_reduction(collective.op) && (dtype == "int32" || dtype == "int64")))
    return true;
  return collective.bytes && *collective.bytes <= kFewValues &&
         !(is_reduction(collective.op) && trace.phase(Phase::backward).holds(collective.launch));
}

/// The collectives of some steps from all over the run, but not of the first, which sets things up.
std::pair<std::vector<Collective>, int> sample_of(const PackedList<Collective>& collectives,
                                                  const std::vector<Step>& steps) {
  constexpr std::size_t kMostSteps = 8;
  constexpr std::size_t kMostCollectives = 1 << 16;
  std::vector<Interval> eligible;
  for (std::size_t index = steps.size() > 1 ? 1 : 0; index < steps.size(); ++index) {
    if (!steps[index].cut_short && steps[index].has_detail) eligible.push_back(steps[index].host);
  }
  std::vector<Interval> windows;
  for (std::size_t index = 0; index < eligible.size(); index += (eligible.size() + 1) / kMostSteps | 1)
    windows.push_back(eligible[index]);
  if (windows.empty()) windows.push_back({kBeforeTheTrace, kPossibleTimes.end});
  std::vector<Collective> sample;
  for (const Interval window : windows) {
    std::size_t index =
        collectives.partition_point([&](const Collective& each) { return each.launch < window.start; });
    for (const std::size_t end = std::min(collectives.size(), index + kMostCollectives); index < end;
         ++index) {
      if (const Collective each = collectives[index]; each.launch < window.end) {
        sample.push_back(each);
      } else {
        break;
      }
    }
  }
  return {std::move(sample), static_cast<int>(windows.size())};
}

}  // namespace

PurposeFinder::PurposeFinder(const ProcessTrace& trace, const std::vector<Step>& steps,
                             const PackedList<Collective>& collectives, const LaneMeasures& measures,
                             const std::vector<Group>& groups)
    : trace_(trace), steps_(steps), groups_(groups) {
  for (const Group& group : groups) {
    if (const auto role = described_role(group.description)) roles_[group.name] = *role;
  }
  auto [sample, sampled_steps] = sample_of(collectives, steps);
  gradients_marked_ = std::ranges::any_of(
      sample, [](const Collective& each) { return each.bucket || each.reduces_gradients(); });
  double marked_bytes = 0;
  for (const Collective& each : sample) {
    if (each.bucket || each.reduces_gradients()) marked_bytes += static_cast<double>(each.bytes.value_or(0));
  }
  std::erase_if(sample, [&](const Collective& each) {
    return each.purpose_known || each.bucket || is_bookkeeping(each, trace);
  });
  find_activations(sample, sampled_steps, measures);
  find_sharding(sample, marked_bytes);
}

PurposeFinder::Moment PurposeFinder::moment_of(const Collective& collective) const {
  const IntervalSet& passes = trace_.phase(Phase::backward);
  if (passes.holds(collective.launch)) return Moment::backward;
  if (!collective.step || passes.empty()) return Moment::unknown;
  const Nanoseconds step_end = steps_[collective.step->get()].host.end;
  return passes.touches({collective.launch, step_end}) ? Moment::forward : Moment::after_backward;
}

/// For a trace that does not mark backward: no gradient exists in the first fifth of a step's compute.
bool PurposeFinder::blocks_early_in_step(const Collective& collective, const LaneMeasures& measures) const {
  if (!collective.step || measures.lanes.empty() || !collective.timed) return false;
  const std::optional<Split>& split = main_lane_of(measures.lanes)->steps[collective.step->get()];
  const Nanoseconds start = steps_[collective.step->get()].time.start;
  return split &&
         measures.compute_in(collective.device, {start, collective.time.start}).length() <
             split->compute / 5 &&
         with_overlap(collective, measures).hidden < collective.time.length() / 5;
}

/// Tensor parallelism reduces tensors of one shape in both passes, and experts exchange theirs twice in each.
void PurposeFinder::find_activations(const std::vector<Collective>& sample, int steps,
                                     const LaneMeasures& measures) {
  constexpr int kMostEarly = 64;  // Enough to tell, and each takes a pass over the step's kernels.
  const bool marks_backward = !trace_.phase(Phase::backward).empty();
  std::map<Shape, Counts> shapes;
  for (const Collective& each : sample) {
    Counts& counts = shapes[{each.group, each.op, each.op == alltoall ? std::nullopt : each.bytes}];
    const Moment moment = moment_of(each);
    ++counts.all;
    if (moment == Moment::backward && !trace_.strings[each.dtype].starts_with("int")) ++counts.backward;
    if (moment == Moment::forward ||
        (!marks_backward && is_reduction(each.op) && counts.all <= kMostEarly * steps &&
         blocks_early_in_step(each, measures)))
      ++counts.forward;
  }
  for (const auto& [shape, counts] : shapes) {
    const auto& [group, op, bytes] = shape;
    if (op == alltoall && counts.forward >= 2 * steps && counts.backward >= 2 * steps)
      expert_groups_.insert(group);
    const bool in_both_passes = marks_backward ? counts.forward >= steps && counts.backward > 0 &&
                                                     2 * counts.forward >= counts.backward
                                               : counts.forward >= 2 * steps && counts.all >= 8 * steps;
    if (!is_reduction(op) || !in_both_passes) continue;
    activations_.insert(shape);
    // With sequence parallelism, the allreduce is a reduce-scatter and a gather.
    if (op == reducescatter) activations_.insert({group, allgather, bytes});
    largest_activations_[group] = std::max(largest_activations_[group], bytes);
  }
}

void PurposeFinder::find_sharding(const std::vector<Collective>& sample, double marked_gradient_bytes) {
  double reduced = marked_gradient_bytes;
  std::map<Moment, double> gathered;
  for (const Collective& each : sample) {
    const Moment moment = moment_of(each);
    const auto bytes = static_cast<double>(each.bytes.value_or(0));
    if (by_pattern(each, moment) == Purpose::gradients) {
      reduced += bytes;
      gathers_in_passes_ = gathers_in_passes_ || each.op == reducescatter;
    } else if (each.op == allgather || (each.op == broadcast && moment == Moment::after_backward)) {
      gathered[moment] += bytes;
    }
  }
  // The weights may go in a type of half the gradients' size.
  const auto are_weights = [&](Moment moment) { return reduced > 0 && gathered[moment] >= reduced / 3; };
  gathers_after_update_ = are_weights(Moment::after_backward);
  gathers_in_passes_ = gathers_in_passes_ || (are_weights(Moment::forward) && are_weights(Moment::backward));
}

std::optional<Purpose> PurposeFinder::by_description(const Collective& collective, Moment moment) const {
  const auto role = roles_.find(trace_.strings[collective.group]);
  if (role == roles_.end()) return std::nullopt;
  const CollectiveOp op = collective.op;
  switch (role->second) {
    case GroupRole::pipeline:
      return is_point_to_point(op) || op == unknown ? Purpose::pipeline : Purpose::other;
    case GroupRole::expert:
      return op == broadcast || op == allreduce ? Purpose::other : Purpose::experts;
    case GroupRole::tensor:
    case GroupRole::context:
      if (op == allreduce && moment == Moment::after_backward) return Purpose::gradients;
      return op == broadcast || moment == Moment::after_backward ? Purpose::other : Purpose::activations;
    default:
      // A data-parallel group carries more than gradients, so its description only narrows the pattern down.
      if (is_reduction(op) && !gradients_marked_ && (moment != Moment::forward || op == reducescatter))
        return Purpose::gradients;
      return std::nullopt;
  }
}

Purpose PurposeFinder::by_pattern(const Collective& collective, Moment moment) const {
  const CollectiveOp op = collective.op;
  if (is_point_to_point(op)) return Purpose::pipeline;
  if (op == alltoall) return expert_groups_.contains(collective.group) ? Purpose::experts : Purpose::other;
  if (activations_.contains({collective.group, op, collective.bytes})) return Purpose::activations;
  if (is_reduction(op)) {
    // A vocabulary that is split over the ranks adds smaller reductions to the loss.
    const auto activations = largest_activations_.find(collective.group);
    if (activations != largest_activations_.end() &&
        (moment == Moment::forward || (moment == Moment::unknown && collective.bytes < activations->second)))
      return Purpose::activations;
    const bool trains = moment == Moment::backward || moment == Moment::after_backward ||
                        (trace_.phase(Phase::backward).empty() && !trace_.phase(Phase::optimizer).empty());
    return trains && !gradients_marked_ ? Purpose::gradients : Purpose::other;
  }
  const bool gathers_weights =
      (op == allgather && gathers_in_passes_) ||
      ((op == allgather || op == broadcast) && gathers_after_update_ && moment == Moment::after_backward);
  return gathers_weights ? Purpose::parameters : Purpose::other;
}

Collective PurposeFinder::with_purpose(Collective collective) const {
  // NCCL runs the sends and receives of batch_isend_irecv in a kernel whose name tells nothing.
  if (collective.op == unknown && collective.device && trace_.coalescing.holds(collective.launch))
    collective.op = sendrecv;
  if (collective.purpose_known) return collective;
  const Moment moment = moment_of(collective);
  std::optional<Purpose> known;
  if (collective.bucket) {
    known = Purpose::gradients;
  } else if (is_bookkeeping(collective, trace_) && !is_point_to_point(collective.op)) {
    known = Purpose::other;
  } else {
    known = by_description(collective, moment);
  }
  collective.purpose = known ? *known : by_pattern(collective, moment);
  collective.purpose_known = known.has_value();
  return collective;
}

const Group* PurposeFinder::group_for(const Collective& collective) const {
  const Group* found = nullptr;
  for (const Group& group : groups_) {
    const auto role = roles_.find(group.name);
    if (role == roles_.end() || !serves(role->second, collective.purpose)) continue;
    if (found != nullptr) return nullptr;
    found = &group;
  }
  return found;
}

}  // namespace ampscope
