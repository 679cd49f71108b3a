#include "analyzers/process/pauses.hpp"

#include "analyzers/base/statistics.hpp"
#include "analyzers/process/launched_work.hpp"

namespace ampscope {
namespace {

IntervalSet bridged(const IntervalSet& pauses, const IntervalSet& training) {
  IntervalSet result;
  for (Interval each : pauses.parts()) {
    if (!result.empty() && !training.empty() && !training.touches({result.extent().end, each.start}))
      each.start = result.extent().end;
    result.append(each);
  }
  return result;
}

/// The device's work beside any pause.
IntervalSet work_beside_pauses(const ProcessTrace& trace, int device) {
  IntervalSet busy;
  for (const GpuWork& work : trace.gpu.work) {
    if (work.device == device && trace.paused.touches(work.time)) busy.append(work.time);
  }
  return busy;
}

std::vector<Nanoseconds> edges_of(const ProcessTrace& trace) {
  std::vector<Nanoseconds> edges;
  for (const Pause pause : kPlannedPauses) {
    for (const Interval each : trace.pause(pause).parts()) edges.insert(edges.end(), {each.start, each.end});
  }
  return edges;
}

/// When the device was at each kind of pause.
std::array<IntervalSet, kPauseCount> on_device(const ProcessTrace& trace, int device) {
  const LaunchedWork launched(trace, device, edges_of(trace), LaunchedWork::Of::all_work);
  IntervalSet taken = work_beside_pauses(trace, device);
  std::array<IntervalSet, kPauseCount> pauses;
  for (const Pause pause : kPauses) {
    IntervalSet& own = pauses[static_cast<std::size_t>(pause)];
    if (is_planned(pause)) {
      for (const Interval each : trace.pause(pause).parts())
        own.append({launched.done_by(each.start), launched.done_by(each.end)});
      taken = taken.joined(own);
    } else {
      own = trace.pause(pause).without(taken);
    }
  }
  return pauses;
}

bool is_timed_by_events(const ProcessTrace& trace, const std::vector<Step>& steps, const Lane* lane,
                        std::size_t index) {
  return trace.names_a_gpu && steps[index].clock == StepClock::own &&
         !(lane != nullptr && lane->steps[index]);
}

/// What the device took for the steps around this one that have no pause, or else for this one's phases.
std::optional<Nanoseconds> time_without_pauses(const ProcessTrace& trace, const std::vector<Step>& steps,
                                               std::size_t index) {
  constexpr std::size_t kReach = 8;
  std::vector<Nanoseconds> times;
  for (std::size_t each = index - std::min(index, kReach); each < std::min(steps.size(), index + kReach);
       ++each) {
    if (steps[each].clock == StepClock::own && !trace.paused.touches(steps[each].host))
      times.push_back(steps[each].time.length());
  }
  const Nanoseconds in_phases = steps[index].phases.total() - steps[index].phases[Phase::outside];
  return !times.empty()  ? lower_median(std::move(times))
         : in_phases > 0 ? std::optional(in_phases)
                         : std::nullopt;
}

/// With no kernels, a pause belongs to the step whose host made it, and counts as far as the device took
/// longer for that step. Its range says little: a save waits for all the steps that the host is ahead by, and
/// an evaluation may only be launched in it.
TimeBy<Pause> pauses_by_events(const ProcessTrace& trace, const std::vector<Step>& steps, std::size_t index) {
  const Step& step = steps[index];
  TimeBy<Pause> times;
  if (!trace.paused.touches(step.host)) return times;
  const std::optional<Nanoseconds> usual = time_without_pauses(trace, steps, index);
  Nanoseconds left = std::max<Nanoseconds>(0, step.time.length() - usual.value_or(0));
  const Interval once_device_had_begun{std::clamp(step.time.start, step.host.start, step.host.end),
                                       step.host.end};
  for (const Pause pause : kPauses) {
    if (pause == Pause::evaluation && usual) continue;
    left -= times[pause] = std::min(left, trace.pause(pause).length_within(once_device_had_begun));
  }
  if (usual && trace.pause(Pause::evaluation).touches(step.host)) times[Pause::evaluation] = left;
  return times;
}

}  // namespace

std::array<IntervalSet, kPauseCount> separate_pauses(std::array<IntervalSet, kPauseCount> seen,
                                                     const IntervalSet& training) {
  IntervalSet& checkpoints = seen[static_cast<std::size_t>(Pause::checkpoint)];
  IntervalSet& evaluations = seen[static_cast<std::size_t>(Pause::evaluation)];
  checkpoints = checkpoints.joined(bridged(checkpoints, training).without(bridged(evaluations, training)));
  // A compiled model is compiled again for its first evaluation, and evaluating less often would not save
  // that.
  evaluations = bridged(evaluations, training).without(seen[static_cast<std::size_t>(Pause::compilation)]);
  IntervalSet taken;
  for (IntervalSet& each : seen) {
    each = each.without(taken);
    taken = taken.joined(each);
  }
  return seen;
}

PauseTimes measure_pauses(const ProcessTrace& trace, const std::vector<Step>& steps, const Lane* lane) {
  if (trace.paused.empty() || steps.empty()) return {};
  const auto pauses = lane != nullptr && lane->device ? on_device(trace, *lane->device) : trace.pauses;
  const auto times_in = [&pauses](Interval window) {
    TimeBy<Pause> times;
    for (std::size_t pause = 0; pause < kPauseCount; ++pause)
      times.times[pause] = pauses[pause].length_within(window);
    return times;
  };
  PauseTimes result{.after_steps = times_in({steps.back().time.end, kPossibleTimes.end})};
  result.steps.reserve(steps.size());
  for (std::size_t index = 0; index < steps.size(); ++index) {
    result.steps.push_back(is_timed_by_events(trace, steps, lane, index)
                               ? pauses_by_events(trace, steps, index)
                               : times_in(steps[index].time));
  }
  return result;
}

}  // namespace ampscope
