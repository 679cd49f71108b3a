#include "analyzers/process/lanes.hpp"

#include <algorithm>
#include <memory>

#include "analyzers/process/gpu_efficiency.hpp"

namespace ampscope {
namespace {

struct LaneActivity {
  IntervalSet compute;
  IntervalSet comm;
  IntervalSet copy;

  LaneActivity within(Interval window) const {
    return {compute.within(window), comm.within(window), copy.within(window)};
  }

  Split split(Nanoseconds duration) const {
    Split result{.compute = compute.length(), .overlapped = compute.length_within(comm)};
    result.exposed_comm = comm.length() - result.overlapped;
    const IntervalSet copy_alone = copy.without(comm);
    result.exposed_copy = copy_alone.length() - compute.length_within(copy_alone);
    result.idle = duration - result.compute - result.exposed_comm - result.exposed_copy;
    return result;
  }

  IntervalSet idle_in(Interval window) const {
    return IntervalSet({window}).without(compute).without(comm).without(copy);
  }

  std::optional<Interval> extent() const {
    std::optional<Interval> all;
    for (const IntervalSet* set : {&compute, &comm, &copy}) {
      if (!set->empty()) all = spanning(all, set->extent());
    }
    return all;
  }
};

PackedIntervals host_collectives(const PackedList<Collective>& collectives) {
  StartOrder<Interval> times;
  for (const Collective& collective : collectives) {
    if (!collective.device && collective.timed) times.add(collective.time);
  }
  return PackedIntervals(std::move(times));
}

void assign_the_rest(const Step& step, const Split& split, TimeBy<Phase>& phases) {
  Nanoseconds rest = step.time.length() - split.exposed_comm;
  for (const Nanoseconds time : phases.times) rest -= time;
  phases[Phase::outside] = std::max<Nanoseconds>(0, rest);
}

/// FSDP, ZeRO and experts wait for their collectives inside other operators. A profiler does not mark that
/// wait, which is the collective's last stretch in which no tensor was worked on.
IntervalSet waits_inside_operators(const ProcessTrace& trace, const PackedList<Collective>& collectives) {
  std::vector<Interval> waits;
  for (const Collective& each : collectives) {
    if (!each.purpose_known && each.op != CollectiveOp::alltoall) continue;
    const IntervalSet working = trace.tensor_operators.within(each.time);
    waits.push_back({working.empty() ? each.time.start : working.extent().end, each.time.end});
  }
  return IntervalSet(std::move(waits));
}

/// A CPU's activity has parts for each collective, so it is unpacked a step at a time.
LaneMeasures measure_cpu(const ProcessTrace& trace, const StepTiling& tiling,
                         const PackedList<Collective>& collectives) {
  const auto comm = std::make_shared<PackedIntervals>(host_collectives(collectives));
  // Our annotations cover whole phases. Other traces show work only while an operator runs.
  const bool annotated = tiling.source == StepSource::annotations || trace.operators.empty();
  const auto work = std::make_shared<IntervalSet>(
      annotated ? trace.phase(Phase::forward)
                      .joined(trace.phase(Phase::backward))
                      .joined(trace.phase(Phase::optimizer))
                : trace.operators.without(waits_inside_operators(trace, collectives)));
  if (!trace.paused.empty()) *work = work->without(trace.paused);
  LaneMeasures result{.compute_in = [work, &trace](std::optional<int> /*device*/, Interval window) {
    const IntervalSet working = work->within(window);
    return working.empty() ? working : working.without(trace.blocked.within(working.extent()));
  }};
  result.hosts_time_in = [comm, compute_in = result.compute_in](Interval window) {
    return IntervalSet({window}).without(comm->within(window).without(compute_in({}, window)));
  };

  Lane lane;
  lane.steps.reserve(tiling.steps.size());
  result.phases.reserve(tiling.steps.size());
  std::optional<Interval> extent;
  const auto measure = [&](Interval window) {
    LaneActivity during{.compute = result.compute_in({}, window), .comm = comm->within(window)};
    if (const auto own = during.extent()) extent = spanning(extent, *own);
    return during;
  };
  Nanoseconds measured_until = kPossibleTimes.start;
  const auto measure_between_steps = [&](Nanoseconds until) {
    if (until <= measured_until || trace.summarised.holds(until - 1)) return;
    Split split = measure({measured_until, until}).split(0);
    split.idle = 0;
    lane.total += split;
  };
  for (const Step& step : tiling.steps) {
    measure_between_steps(step.time.start);
    measured_until = step.time.end;
    if (!step.has_detail) {
      lane.steps.emplace_back();
      result.phases.emplace_back();
      continue;
    }
    const LaneActivity during = measure(step.time);
    const Split split = during.split(step.time.length());
    lane.steps.emplace_back(split);
    lane.total += split;

    const IntervalSet not_own = during.comm.without(during.compute).joined(trace.paused.within(step.time));
    TimeBy<Phase>& phases = result.phases.emplace_back();
    for (std::size_t phase = 0; phase < kPhaseCount; ++phase)
      phases.times[phase] = trace.phases[phase].within(step.time).without(not_own).length();
    assign_the_rest(step, split, phases);
  }
  measure_between_steps(kPossibleTimes.end);
  if (!extent) return {};
  lane.total.idle = extent->length() - lane.total.compute - lane.total.exposed_comm;
  for (const Step& step : tiling.steps) {
    if (!step.has_detail) lane.total.idle -= std::max<Nanoseconds>(0, step.time.clipped_to(*extent).length());
  }
  // Between a profiler's cycles, nothing was recorded.
  if (tiling.source == StepSource::profiler_steps) lane.total.idle -= trace.uncaptured.length_within(*extent);
  result.lanes.push_back(std::move(lane));
  return result;
}

/// When the device ran the work that was launched with capture on. Outside that time kernels are missing,
/// which is no idleness.
IntervalSet captured_time(const ProcessTrace& trace, int device) {
  const std::vector<Interval>& gaps = trace.uncaptured.parts();
  std::vector<std::optional<Interval>> between_gaps(gaps.size() + 1);
  for (const GpuWork& work : trace.gpu.work) {
    const auto gap = std::ranges::upper_bound(gaps, work.launch, {}, &Interval::end);
    if (work.device != device || (gap != gaps.end() && gap->holds(work.launch))) continue;
    std::optional<Interval>& time = between_gaps[static_cast<std::size_t>(gap - gaps.begin())];
    time = spanning(time, work.time);
  }
  std::vector<Interval> times;
  for (const auto& time : between_gaps) {
    if (time) times.push_back(*time);
  }
  return IntervalSet(std::move(times));
}

Lane measure_gpu(const ProcessTrace& trace, const std::vector<Step>& steps, const LaneActivity& activity,
                 int device) {
  Lane lane{.device = device};
  if (trace.uncaptured.empty()) {
    lane.total = activity.split(activity.extent().value_or(Interval{}).length());
    lane.copy = activity.copy.length();
  } else {
    const IntervalSet captured = captured_time(trace, device);
    for (const Interval window : captured.parts())
      lane.total += activity.within(window).split(window.length());
    lane.copy = activity.copy.length_within(captured);
  }
  for (const Step& step : steps) {
    // A capture window opens and closes a moment inside the steps that it is meant to cover.
    const bool captured =
        step.has_detail && trace.uncaptured.length_within(step.host) <= step.host.length() / 20;
    lane.steps.push_back(captured ? std::optional(activity.within(step.time).split(step.time.length()))
                                  : std::nullopt);
  }
  if (const auto name = trace.device_names.find(device); name != trace.device_names.end())
    lane.device_name = name->second;
  return lane;
}

/// A GPU's kernels count for the phase that launched them, and its idle time for the phase that the
/// host was in meanwhile.
std::vector<TimeBy<Phase>> gpu_phases(const ProcessTrace& trace, const std::vector<Step>& steps,
                                      const LaneActivity& activity, const Lane& lane) {
  std::vector<TimeBy<Phase>> phases(steps.size());
  Nanoseconds counted_until = kBeforeTheTrace;
  for (const GpuWork& work : trace.gpu.work) {
    if (work.device != lane.device || work.activity == Activity::comm) continue;
    const Nanoseconds time =
        std::max<Nanoseconds>(0, work.time.end - std::max(work.time.start, counted_until));
    counted_until = std::max(counted_until, work.time.end);
    const auto step = step_launching(steps, work.launch);
    const auto* phase =
        std::ranges::find_if(trace.phases, [&](const IntervalSet& set) { return set.holds(work.launch); });
    if (step && phase != trace.phases.end())
      phases[step->get()].times[static_cast<std::size_t>(phase - trace.phases.begin())] += time;
  }
  for (std::size_t index = 0; index < steps.size(); ++index) {
    const Step& step = steps[index];
    if (!lane.steps[index]) continue;
    const IntervalSet idle = activity.idle_in(step.time).without(trace.paused.within(step.time));
    for (std::size_t phase = 0; phase < kPhaseCount; ++phase)
      phases[index].times[phase] += idle.length_within(trace.phases[phase].within(step.time));
    assign_the_rest(step, *lane.steps[index], phases[index]);
  }
  return phases;
}

LaneMeasures measure_gpus(const ProcessTrace& trace, const std::vector<Step>& steps,
                          const PackedIntervals& host_comm) {
  const auto activities = std::make_shared<std::map<int, LaneActivity>>();
  std::map<int, std::int64_t> kernels;
  for (const GpuWork& work : trace.gpu.work) {
    if (work.activity != Activity::copy) ++kernels[work.device];
  }
  // Growing by doubling would add a fifth to the peak memory of a long trace.
  for (const auto& [device, count] : kernels)
    (*activities)[device].compute.reserve(static_cast<std::size_t>(count));
  for (const GpuWork& work : trace.gpu.work) {
    LaneActivity& activity = (*activities)[work.device];
    (work.activity == Activity::compute ? activity.compute
     : work.activity == Activity::comm  ? activity.comm
                                        : activity.copy)
        .append(work.time);
  }

  LaneMeasures result;
  for (const auto& [device, count] : kernels) {
    LaneActivity& activity = (*activities)[device];
    if (!host_comm.empty()) activity.comm = activity.comm.joined(host_comm.within(kPossibleTimes));
    Lane lane = measure_gpu(trace, steps, activity, device);
    lane.kernels = count;
    result.lanes.push_back(with_efficiency(std::move(lane), trace, steps, activity.comm));
  }
  const Lane& main = *main_lane_of(result.lanes);
  result.phases = gpu_phases(trace, steps, (*activities)[*main.device], main);
  result.compute_in = [activities, main_device = *main.device](std::optional<int> device, Interval window) {
    return (*activities)[device.value_or(main_device)].compute.within(window);
  };
  result.hosts_time_in = [activities, main_device = *main.device](Interval window) {
    return (*activities)[main_device].idle_in(window);
  };
  return result;
}

}  // namespace

LaneMeasures measure_lanes(const ProcessTrace& trace, const StepTiling& tiling,
                           const PackedList<Collective>& collectives, QualityNotes& notes) {
  if (std::ranges::any_of(trace.gpu.work,
                          [](const GpuWork& work) { return work.activity != Activity::copy; }))
    return measure_gpus(trace, tiling.steps, host_collectives(collectives));
  if (trace.names_a_gpu || !trace.gpu.launches.empty() ||
      !std::ranges::all_of(collectives, &Collective::timed)) {
    // Its host ranges show only how long launches took, so a CPU lane would mislead.
    if (tiling.steps.empty() || std::ranges::any_of(tiling.steps, &Step::has_detail))
      notes.add("no_gpu_activity");
    return {};
  }
  return measure_cpu(trace, tiling, collectives);
}

Collective with_overlap(Collective collective, const LaneMeasures& measures) {
  collective.hidden = collective.awaited = 0;
  if (measures.lanes.empty() || collective.time.length() == 0) return collective;
  const IntervalSet beside = measures.compute_in(collective.device, collective.time);
  collective.hidden = beside.length();
  collective.awaited = collective.time.end - (beside.empty() ? collective.time.start : beside.extent().end);
  return collective;
}

LaunchedWork readiness_of(const ProcessTrace& trace, const Lane* lane,
                          const PackedList<Collective>& collectives,
                          const std::vector<GradientMark>& gradients) {
  if (lane == nullptr || !lane->device) return {};
  // All that is announced after the last launch waits for the same work, and needs no entry.
  const Nanoseconds last_launch = std::ranges::max(trace.gpu.work, {}, &GpuWork::launch).launch;
  std::vector<Nanoseconds> moments;
  for (const Collective& collective : collectives) {
    if (collective.launch <= last_launch) moments.push_back(collective.launch);
  }
  for (const GradientMark& gradient : gradients) moments.push_back(gradient.time);
  return {trace, *lane->device, std::move(moments), LaunchedWork::Of::compute};
}

Nanoseconds when_ready(const Collective& collective, const LaunchedWork& readiness) {
  const Nanoseconds ready = readiness.done_by(collective.launch);
  return collective.timed && collective.device ? std::min(ready, collective.time.start) : ready;
}

}  // namespace ampscope
