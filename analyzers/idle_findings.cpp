#include <fmt/format.h>

#include "analyzers/step_findings.hpp"
#include "analyzers/units.hpp"

namespace ampscope {
namespace {

/// The lower median over lanes: what one rank alone suffers is the straggler finding's to tell.
template <typename Measure>
Nanoseconds on_most_lanes(const Report& report, Measure measure) {
  std::vector<Nanoseconds> times;
  for (const LaneResult& lane : report.lanes) {
    if (const std::optional<Nanoseconds> time = measure(lane)) times.push_back(*time);
  }
  std::ranges::sort(times);
  return times.empty() ? 0 : times[(times.size() - 1) / 2];
}

Nanoseconds gpu_idle(const Report& report, IdleCause cause) {
  return on_most_lanes(report, [cause](const LaneResult& result) {
    return result.lane->idle_steps > 0 ? std::optional(result.lane->idle[cause] / result.lane->idle_steps)
                                       : std::nullopt;
  });
}

std::optional<Nanoseconds> cpu_input_time(const LaneResult& result) {
  std::vector<Nanoseconds> times;
  for (const Step& step : result.rank->steps) {
    if (step.steady) times.push_back(step.phases[Phase::data]);
  }
  return result.lane->device || times.empty() ? std::nullopt : std::optional(std::llround(mean(times)));
}

}  // namespace

void add_idle_findings(const Report& report, Findings& findings) {
  if (!report.summary.split) return;
  const Nanoseconds step = report.summary.split->duration.mean;
  const auto add = [&](const char* id, Nanoseconds cost, std::string_view cause,
                       const char* advice) -> Finding* {
    if (cost <= 0 || cost < step / 10) return nullptr;
    return &findings.emplace_back(
        Finding{id,
                severity_of(cost, step),
                {},
                cost,
                fmt::format("For {} of a step, {}.", percent_text(share(cost, step)), cause),
                advice,
                {fmt::format("The mean step takes {}, of which {} is compute and {} is idle.",
                             duration_text(step), duration_text(report.summary.split->compute.mean),
                             duration_text(report.summary.split->idle.mean))}});
  };
  if (Finding* input = add(
          "slow_input", std::max(gpu_idle(report, IdleCause::input), on_most_lanes(report, cpu_input_time)),
          "training waits for data loading",
          "Add data loader workers, prefetch, or decode the data ahead of time.")) {
    input->phase = name_of(Phase::data);
  }
  add("launch_bound", gpu_idle(report, IdleCause::launch_bound),
      "the GPU is idle because the host has not launched its next kernel yet",
      "Launch fewer, larger kernels: a larger batch, a fused optimizer, torch.compile or CUDA graphs. A "
      "profiler that records operators adds to this.");
  add("synchronisation", gpu_idle(report, IdleCause::synchronisation),
      "the GPU is idle after the host has waited for it",
      "Take `.item()`, `.cpu()`, printed tensors and copies from pageable memory out of the step.");

  const Nanoseconds slowed =
      on_most_lanes(report, [](const LaneResult& result) -> std::optional<Nanoseconds> {
        const Lane& lane = *result.lane;
        // The comparable kernels must stand for a fair part of those that overlap.
        if (!lane.overlap_slowdown || !result.steps ||
            lane.overlap_slowdown_basis < lane.total.overlapped / 5)
          return std::nullopt;
        return std::llround(static_cast<double>(result.steps->overlapped.mean) *
                            (1 - 1 / *lane.overlap_slowdown));
      });
  if (is_worth_telling(slowed, step)) {
    findings.push_back(
        {"overlap_slowdown",
         severity_of(slowed, step),
         {},
         slowed,
         "Kernels run slower beside communication than alone, so overlap hides less than it seems to.",
         "NCCL takes SMs and memory bandwidth. Try fewer channels (NCCL_MAX_NCHANNELS) with `ampscope "
         "sweep`.",
         {fmt::format("{} of compute overlaps communication in a step. Each lane's `overlap_slowdown` "
                      "compares kernels of one name and grid.",
                      duration_text(report.summary.split->overlapped.mean))}});
  }
}

}  // namespace ampscope
