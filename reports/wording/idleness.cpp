#include <fmt/format.h>

#include "analyzers/base/statistics.hpp"
#include "reports/wording/topics.hpp"
#include "reports/wording/units.hpp"

namespace ampscope::reports {

Wording word_details(const IdleDevice& idle, const Subject& subject) {
  const auto told = [&](const char* cause, const char* advice) -> Wording {
    return {
        fmt::format("For {} of each step, {}.", percent_text(share(*subject.finding.cost, idle.step)), cause),
        advice,
        {fmt::format("The median step takes {}, of which {} is compute and {} is idle.",
                     duration_text(idle.step), duration_text(idle.compute), duration_text(idle.idle))}};
  };
  if (subject.finding.id == FindingId::slow_input)
    return told("training waits for data loading", kAdviceOnSlowInput);
  if (subject.finding.id == FindingId::launch_bound) {
    return told("the GPU is idle because the CPU has not launched the next kernel yet",
                "Launch fewer, larger kernels: use a larger batch, a fused optimizer, torch.compile or CUDA "
                "graphs. A profiler that records every operator slows the CPU too, so part of this may be "
                "profiling overhead.");
  }
  return told("the GPU is idle because the CPU synchronised with it, which left no kernels queued",
              "Remove what forces a synchronisation from the training step: `.item()`, `.cpu()`, printing "
              "tensors, and copies from memory that is not pinned.");
}

Wording word_details(const OverlapSlowdown& slowdown, const Subject& /*subject*/) {
  return {
      "Compute kernels run slower while communication is in flight, so overlapping the two saves less time "
      "than it appears to.",
      "NCCL competes with compute for SMs and memory bandwidth. Use `ampscope sweep` to try lower values of "
      "NCCL_MAX_NCHANNELS.",
      {fmt::format("{} of compute per step overlaps communication. The slowdown compares kernels with the "
                   "same name and grid, and is `overlap_slowdown` in the JSON report.",
                   duration_text(slowdown.overlapped))}};
}

}  // namespace ampscope::reports
