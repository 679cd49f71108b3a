#include "analyzers/process/gpu_efficiency.hpp"

#include <algorithm>
#include <unordered_map>

#include "analyzers/base/statistics.hpp"

namespace ampscope {
namespace {

void explain_gap(const ProcessTrace& trace, Interval gap, const GpuWork& next, Lane& lane) {
  const Nanoseconds input = trace.phase(Phase::data).length_within(gap);
  lane.idle[IdleCause::input] += input;
  // A launch takes some microseconds to reach an idle GPU.
  constexpr Nanoseconds kLaunchLatency = 10'000;
  IdleCause cause = next.launch + kLaunchLatency > gap.start ? IdleCause::launch_bound : IdleCause::other;
  if (trace.synchronising.length_within({gap.start - kLaunchLatency, gap.start + 1}) > 0)
    cause = IdleCause::synchronisation;
  lane.idle[cause] += gap.length() - input;
}

void explain_idle_time(const ProcessTrace& trace, const std::vector<Step>& steps, const IntervalSet& comm,
                       Lane& lane) {
  IntervalSet counted;
  for (std::size_t index = 0; index < steps.size(); ++index) {
    const Step& step = steps[index];
    if (step.number == 0 || step.cut_short || !lane.steps[index]) continue;
    counted.append(step.time);
    ++lane.idle_steps;
  }
  if (trace.gpu.launches.empty()) lane.idle_steps = 0;
  if (lane.idle_steps == 0) return;

  Nanoseconds busy_until = kBeforeTheTrace;
  for (const GpuWork& work : trace.gpu.work) {
    if (work.device != lane.device) continue;
    if (work.time.start > busy_until) {
      const IntervalSet gaps = counted.within({busy_until, work.time.start}).without(comm);
      for (const Interval gap : gaps.parts()) explain_gap(trace, gap, work, lane);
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

Lane with_efficiency(Lane lane, const ProcessTrace& trace, const std::vector<Step>& steps,
                     const IntervalSet& comm) {
  explain_idle_time(trace, steps, comm, lane);
  if (lane.total.overlapped > 0) measure_slowdown(trace, comm, lane);
  return lane;
}

}  // namespace ampscope
