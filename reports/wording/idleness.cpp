#include <fmt/format.h>

#include "analyzers/base/statistics.hpp"
#include "reports/wording/topics.hpp"
#include "reports/wording/units.hpp"

namespace ampscope::reports {

Wording word_details(const IdleDevice& idle, const Subject& subject) {
  const auto told = [&](const char* cause, const char* advice) -> Wording {
    return {
        fmt::format("For {} of a step, {}.", percent_text(share(*subject.finding.cost, idle.step)), cause),
        advice,
        {fmt::format("The median step takes {}, of which {} is compute and {} is idle.",
                     duration_text(idle.step), duration_text(idle.compute), duration_text(idle.idle))}};
  };
  if (subject.finding.id == FindingId::slow_input)
    return told("training waits for data loading",
                "Add data loader workers, prefetch, or decode the data ahead of time.");
  if (subject.finding.id == FindingId::launch_bound) {
    return told(
        "the GPU is idle because the host has not launched its next kernel yet",
        "Launch fewer, larger kernels: a larger batch, a fused optimizer, torch.compile or CUDA graphs. A "
        "profiler that records operators adds to this.");
  }
  return told("the GPU is idle after the host has waited for it",
              "Take `.item()`, `.cpu()`, printed tensors and copies from pageable memory out of the step.");
}

Wording word_details(const OverlapSlowdown& slowdown, const Subject& /*subject*/) {
  return {
      "Kernels run slower beside communication than alone, so overlap hides less than it seems to.",
      "NCCL takes SMs and memory bandwidth. Try fewer channels (NCCL_MAX_NCHANNELS) with `ampscope sweep`.",
      {fmt::format("{} of compute overlaps communication in a step. Each lane's `overlap_slowdown` compares "
                   "kernels of "
                   "one name and grid.",
                   duration_text(slowdown.overlapped))}};
}

}  // namespace ampscope::reports
