#include "analyzers/process/pauses.hpp"

#include "analyzers/process/launched_work.hpp"

namespace ampscope {
namespace {

/// These launch work of their own.
bool runs_on_the_device(Pause pause) { return pause == Pause::checkpoint || pause == Pause::evaluation; }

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
  for (const Pause pause : {Pause::checkpoint, Pause::evaluation}) {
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
    if (runs_on_the_device(pause)) {
      for (const Interval each : trace.pause(pause).parts())
        own.append({launched.done_by(each.start), launched.done_by(each.end)});
      taken = taken.joined(own);
    } else {
      own = trace.pause(pause).without(taken);
    }
  }
  return pauses;
}

}  // namespace

std::array<IntervalSet, kPauseCount> separate_pauses(std::array<IntervalSet, kPauseCount> seen,
                                                     const IntervalSet& training) {
  IntervalSet& checkpoints = seen[static_cast<std::size_t>(Pause::checkpoint)];
  IntervalSet& evaluations = seen[static_cast<std::size_t>(Pause::evaluation)];
  checkpoints = checkpoints.joined(bridged(checkpoints, training).without(bridged(evaluations, training)));
  evaluations = bridged(evaluations, training);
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
  for (const Step& step : steps) result.steps.push_back(times_in(step.time));
  return result;
}

}  // namespace ampscope
