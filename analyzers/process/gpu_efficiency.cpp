#include "analyzers/process/gpu_efficiency.hpp"

#include <algorithm>
#include <unordered_map>

#include "analyzers/base/statistics.hpp"

namespace ampscope {
namespace {

/// A launch takes some microseconds to reach an idle GPU.
constexpr Nanoseconds kLaunchLatency = 10'000;

void explain_gap(const ProcessTrace& trace, Interval gap, const GpuWork& next, TimeBy<IdleCause>& idle) {
  const Nanoseconds paused = trace.paused.length_within(gap);
  const Nanoseconds allocating = trace.pause(Pause::allocator).length_within(gap);
  Nanoseconds input = trace.phase(Phase::data).length_within(gap);
  if (paused > 0) input -= trace.phase(Phase::data).length_within(trace.paused.within(gap));
  idle[IdleCause::allocator] += allocating;
  idle[IdleCause::pauses] += paused - allocating;
  idle[IdleCause::input] += input;
  IdleCause cause = IdleCause::other;
  if (is_launched_late(next, gap))
    cause = follows_synchronisation(trace, gap) ? IdleCause::synchronisation : IdleCause::launch_bound;
  idle[cause] += gap.length() - input - paused;
}

void explain_idle_time(const ProcessTrace& trace, const std::vector<Step>& steps, const IntervalSet& comm,
                       Lane& lane) {
  if (trace.gpu.launches.empty()) return;
  lane.idle.resize(steps.size());
  std::size_t first = 0;  // Of the steps that have not ended.
  Nanoseconds busy_until = kBeforeTheTrace;
  for (const GpuWork& work : trace.gpu.work) {
    if (work.device != lane.device) continue;
    while (first < steps.size() && steps[first].time.end <= busy_until) ++first;
    const Interval waiting{busy_until, work.time.start};
    for (std::size_t step = first;
         waiting.length() > 0 && step < steps.size() && steps[step].time.start < waiting.end; ++step) {
      const Interval whole = waiting.clipped_to(steps[step].time);
      // There is a gap before nearly every kernel, and most need no set of their own.
      if (whole.length() > 0 && !comm.touches(whole)) {
        explain_gap(trace, whole, work, lane.idle[step]);
        continue;
      }
      const IntervalSet gaps = IntervalSet({whole}).without(comm);
      for (const Interval gap : gaps.parts()) explain_gap(trace, gap, work, lane.idle[step]);
    }
    busy_until = std::max(busy_until, work.time.end);
  }
}

/// Compares kernels of one name and grid that ran wholly beside communication with those that ran alone.
void measure_slowdown(const ProcessTrace& trace, const IntervalSet& comm, Lane& lane) {
  constexpr std::size_t kFewest = 5;
  constexpr std::size_t kMost = 2000;
  constexpr Nanoseconds kShortest = 10'000;
  struct Durations {
    std::vector<Nanoseconds> alone;
    std::vector<Nanoseconds> beside;
    Nanoseconds total_beside = 0;
  };
  std::unordered_map<std::uint64_t, Durations> shapes;
  for (const GpuWork& work : trace.gpu.work) {
    if (work.device != lane.device || work.activity != Activity::compute || work.blocks == 0) continue;
    const Nanoseconds overlapped = comm.length_within(work.time);
    if (overlapped != 0 && overlapped != work.time.length()) continue;
    Durations& shape = shapes[std::uint64_t{work.name} << 32 | work.blocks];
    auto& durations = overlapped == 0 ? shape.alone : shape.beside;
    if (durations.size() < kMost) durations.push_back(work.time.length());
    shape.total_beside += overlapped;
  }

  Nanoseconds would_take = 0;
  for (auto& [key, shape] : shapes) {
    if (shape.alone.size() < kFewest || shape.beside.size() < kFewest) continue;
    std::ranges::sort(shape.alone);
    const Nanoseconds alone = quantile_of_sorted(shape.alone, 0.5);
    // One name and grid may serve several problem sizes; a wide spread shows it.
    if (alone < kShortest ||
        quantile_of_sorted(shape.alone, 0.9) - quantile_of_sorted(shape.alone, 0.1) > alone / 5)
      continue;
    lane.overlap_slowdown_basis += shape.total_beside;
    would_take += std::llround(static_cast<double>(shape.total_beside) * share(alone, mean(shape.beside)));
  }
  if (would_take > 0) lane.overlap_slowdown = share(lane.overlap_slowdown_basis, would_take);
}

}  // namespace

bool is_launched_late(const GpuWork& next, Interval gap) { return next.launch + kLaunchLatency > gap.start; }

bool follows_synchronisation(const ProcessTrace& trace, Interval gap) {
  return trace.synchronising.touches({gap.start - kLaunchLatency, gap.start + 1});
}

Lane with_efficiency(Lane lane, const ProcessTrace& trace, const std::vector<Step>& steps,
                     const IntervalSet& comm) {
  explain_idle_time(trace, steps, comm, lane);
  if (lane.total.overlapped > 0) measure_slowdown(trace, comm, lane);
  return lane;
}

}  // namespace ampscope
