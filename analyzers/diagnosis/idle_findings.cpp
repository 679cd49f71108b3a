#include <algorithm>

#include "analyzers/diagnosis/diagnoses.hpp"
#include "analyzers/model/thresholds.hpp"

namespace ampscope {
namespace {

/// The lower median over lanes.
template <typename Measure>
Nanoseconds on_most_lanes(const Figures& figures, Measure measure) {
  std::vector<Nanoseconds> times;
  for (const LaneResult& lane : figures.lanes) {
    if (const std::optional<Nanoseconds> time = measure(lane)) times.push_back(*time);
  }
  return lower_median(std::move(times)).value_or(0);
}

std::optional<Nanoseconds> cpu_input_time(const LaneResult& result) {
  std::vector<Nanoseconds> times;
  for (const Step& step : result.rank->steps) {
    if (step.is_steady_detail()) times.push_back(step.phases[Phase::data]);
  }
  return result.lane->device ? std::nullopt : lower_quantile(std::move(times), 1 - thresholds::kMostSteps);
}

}  // namespace

Nanoseconds gpu_idle(const Figures& figures, IdleCause cause, Nanoseconds Distribution::* over_steps) {
  return on_most_lanes(figures, [&](const LaneResult& result) {
    const auto idle = idle_time(*result.rank, *result.lane, cause);
    return idle ? std::optional((*idle).*over_steps) : std::nullopt;
  });
}

Findings find_idle_devices(const Figures& figures) {
  if (!figures.summary.split) return {};
  const SplitStatistics& split = *figures.summary.split;
  const Nanoseconds step = split.duration.p50;
  Findings findings;
  const auto add = [&](FindingId id, Nanoseconds cost, std::optional<Phase> phase = {}) {
    if (cost <= 0 || share(cost, step) < thresholds::kLargeShare) return;
    findings.push_back({.id = id,
                        .severity = severity_of(cost, step),
                        .cost = cost,
                        .phase = phase,
                        .details = IdleDevice{step, split.compute.p50, split.idle.p50}});
  };
  // What only some steps suffer is a stall.
  const auto usually_idle = [&](IdleCause cause) { return gpu_idle(figures, cause, &Distribution::p50); };
  add(FindingId::slow_input, std::max(usually_idle(IdleCause::input), on_most_lanes(figures, cpu_input_time)),
      Phase::data);
  add(FindingId::launch_bound, usually_idle(IdleCause::launch_bound));
  add(FindingId::synchronisation, usually_idle(IdleCause::synchronisation));

  const Nanoseconds slowed =
      on_most_lanes(figures, [](const LaneResult& result) -> std::optional<Nanoseconds> {
        const Lane& lane = *result.lane;
        // The comparable kernels must stand for a fair part of those that overlap.
        if (!lane.overlap_slowdown || !result.steps ||
            lane.overlap_slowdown_basis < lane.total.overlapped / 5)
          return std::nullopt;
        return std::llround(static_cast<double>(result.steps->overlapped.mean) *
                            (1 - 1 / *lane.overlap_slowdown));
      });
  if (is_worth_telling(slowed, step)) {
    findings.push_back({.id = FindingId::overlap_slowdown,
                        .severity = severity_of(slowed, step),
                        .cost = slowed,
                        .details = OverlapSlowdown{split.overlapped.mean}});
  }
  return findings;
}

}  // namespace ampscope
