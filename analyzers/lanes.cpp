#include <algorithm>

#include "analyzers/process_trace.hpp"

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

  Nanoseconds extent() const {
    std::optional<Interval> all;
    for (const IntervalSet* set : {&compute, &comm, &copy}) {
      if (set->empty()) continue;
      const Interval own{set->parts().front().start, set->parts().back().end};
      all = all ? Interval{std::min(all->start, own.start), std::max(all->end, own.end)} : own;
    }
    return all.value_or(Interval{}).length();
  }
};

IntervalSet host_collectives(const Rank& rank) {
  std::vector<Interval> times;
  for (const Collective& collective : rank.collectives) {
    if (!collective.device) times.push_back(collective.time);
  }
  return IntervalSet(std::move(times));
}

Lane measure(const ProcessTrace& trace, const LaneActivity& activity, std::optional<int> device, Rank& rank) {
  Lane lane{.device = device, .total = activity.split(activity.extent()), .copy = activity.copy.length()};
  for (const Step& step : rank.steps) {
    // A capture window opens and closes a moment inside the steps that it is meant to cover.
    const bool captured = !device || trace.uncaptured.length_within(step.host) <= step.host.length() / 20;
    lane.steps.push_back(captured ? std::optional(activity.within(step.time).split(step.time.length()))
                                  : std::nullopt);
  }
  for (Collective& collective : rank.collectives) {
    if (collective.device && collective.device != device) continue;
    const IntervalSet beside = activity.compute.within(collective.time);
    collective.hidden = beside.length();
    collective.awaited =
        collective.time.end - (beside.empty() ? collective.time.start : beside.parts().back().end);
  }
  return lane;
}

void assign_the_rest(const Split& split, Step& step) {
  Nanoseconds rest = step.time.length() - split.exposed_comm;
  for (const Nanoseconds time : step.phases.times) rest -= time;
  step.phases[Phase::outside] = std::max<Nanoseconds>(0, rest);
}

void measure_cpu(const ProcessTrace& trace, Rank& rank) {
  // Our annotations cover whole phases. Other traces show work only while an operator runs.
  const bool annotated = rank.step_source == StepSource::annotations || trace.operators.empty();
  const IntervalSet work = annotated ? trace.phase(Phase::forward)
                                           .joined(trace.phase(Phase::backward))
                                           .joined(trace.phase(Phase::optimizer))
                                     : trace.operators;
  const LaneActivity activity{.compute = work.without(trace.blocked), .comm = host_collectives(rank)};
  if (activity.compute.empty() && activity.comm.empty()) return;

  const Lane& lane = rank.lanes.emplace_back(measure(trace, activity, std::nullopt, rank));
  for (std::size_t index = 0; index < rank.steps.size(); ++index) {
    Step& step = rank.steps[index];
    const LaneActivity during = activity.within(step.time);
    const IntervalSet exposed = during.comm.without(during.compute);
    for (std::size_t phase = 0; phase < kPhaseCount; ++phase) {
      step.phases.times[phase] = trace.phases[phase].within(step.time).without(exposed).length();
    }
    assign_the_rest(*lane.steps[index], step);
  }
}

/// A GPU's kernels count for the phase that launched them, and its idle time for the phase that the
/// host was in meanwhile.
void measure_gpu_phases(const ProcessTrace& trace, const LaneActivity& activity, const Lane& lane,
                        Rank& rank) {
  Nanoseconds counted_until = kBeforeTheTrace;
  for (const GpuWork& work : trace.work) {
    if (work.device != lane.device || work.activity == Activity::comm) continue;
    const Nanoseconds time =
        std::max<Nanoseconds>(0, work.time.end - std::max(work.time.start, counted_until));
    counted_until = std::max(counted_until, work.time.end);
    const auto step = step_launching(rank.steps, work.launch);
    const auto* phase =
        std::ranges::find_if(trace.phases, [&](const IntervalSet& set) { return set.holds(work.launch); });
    if (step && phase != trace.phases.end()) {
      rank.steps[static_cast<std::size_t>(*step)]
          .phases.times[static_cast<std::size_t>(phase - trace.phases.begin())] += time;
    }
  }
  for (std::size_t index = 0; index < rank.steps.size(); ++index) {
    Step& step = rank.steps[index];
    if (!lane.steps[index]) continue;
    const IntervalSet idle =
        IntervalSet({step.time}).without(activity.compute).without(activity.comm).without(activity.copy);
    for (std::size_t phase = 0; phase < kPhaseCount; ++phase) {
      step.phases.times[phase] += idle.length_within(trace.phases[phase].within(step.time));
    }
    assign_the_rest(*lane.steps[index], step);
  }
}

/// The host runs ahead of a GPU: what it announces is ready only when the work launched so far has ended.
void move_readiness_to_the_gpu(const ProcessTrace& trace, int device, Rank& rank) {
  std::vector<Nanoseconds*> times;
  times.reserve(rank.collectives.size() + rank.gradients.size());
  for (Collective& collective : rank.collectives) times.push_back(&collective.ready);
  for (Gradient& gradient : rank.gradients) times.push_back(&gradient.time);
  const auto value = [](const Nanoseconds* time) { return *time; };
  std::ranges::sort(times, {}, value);

  std::vector<Nanoseconds> latest_end(times.size() + 1, kBeforeTheTrace);
  for (const GpuWork& work : trace.work) {
    if (work.device != device || work.activity != Activity::compute) continue;
    auto& end = latest_end[static_cast<std::size_t>(std::ranges::upper_bound(times, work.launch, {}, value) -
                                                    times.begin())];
    end = std::max(end, work.time.end);
  }
  Nanoseconds done = kBeforeTheTrace;
  for (std::size_t index = 0; index < times.size(); ++index) {
    done = std::max(done, latest_end[index]);
    *times[index] = std::max(*times[index], done);
  }
  for (Collective& collective : rank.collectives) {
    if (collective.timed && collective.device)
      collective.ready = std::min(collective.ready, collective.time.start);
  }
}

void measure_gpus(const ProcessTrace& trace, Rank& rank) {
  std::map<int, LaneActivity> activities;
  std::map<int, std::int64_t> kernels;
  for (const GpuWork& work : trace.work) {
    if (work.activity != Activity::copy) ++kernels[work.device];
  }
  // Growing by doubling would add a fifth to the peak memory of a long trace.
  for (const auto& [device, count] : kernels)
    activities[device].compute.reserve(static_cast<std::size_t>(count));
  for (const GpuWork& work : trace.work) {
    LaneActivity& activity = activities[work.device];
    (work.activity == Activity::compute ? activity.compute
     : work.activity == Activity::comm  ? activity.comm
                                        : activity.copy)
        .append(work.time);
  }
  const IntervalSet on_host = host_collectives(rank);
  for (const auto& [device, count] : kernels) {
    LaneActivity& activity = activities[device];
    if (!on_host.empty()) activity.comm = activity.comm.joined(on_host);
    Lane& lane = rank.lanes.emplace_back(measure(trace, activity, device, rank));
    lane.kernels = count;
    if (const auto name = trace.device_names.find(device); name != trace.device_names.end())
      lane.device_name = name->second;
    explain_gpu_lane(trace, rank, activity.comm, lane);
  }
  const Lane& main = *rank.main_lane();
  measure_gpu_phases(trace, activities[*main.device], main, rank);
  move_readiness_to_the_gpu(trace, *main.device, rank);
}

}  // namespace

void measure_lanes(const ProcessTrace& trace, Rank& rank) {
  rank.has_phases = std::ranges::any_of(trace.phases, [](const IntervalSet& set) { return !set.empty(); });
  for (Collective& collective : rank.collectives) collective.ready = collective.launch;

  const auto on_gpu = [](const Collective& collective) { return !collective.timed; };
  if (std::ranges::any_of(trace.work, [](const GpuWork& work) { return work.activity != Activity::copy; })) {
    measure_gpus(trace, rank);
  } else if (rank.process.device || !trace.launches.empty() ||
             std::ranges::any_of(rank.collectives, on_gpu)) {
    // Its host ranges show only how long launches took, so a CPU lane would mislead.
    rank.notes.add(
        "no_gpu_activity", 1,
        "processes used a GPU, but the trace holds no kernel, so their overlap is unknown. Record with "
        "CUPTI on, `nsys -t cuda,nvtx` or ProfilerActivity.CUDA");
  } else {
    measure_cpu(trace, rank);
  }
}

}  // namespace ampscope
