#include <fmt/format.h>

#include "reports/wording/names.hpp"
#include "reports/wording/stacks.hpp"
#include "reports/wording/topics.hpp"
#include "reports/wording/units.hpp"

namespace ampscope::reports {

Wording word_details(const BadResume& resume, const Subject& subject) {
  const Spike& spike = resume.spike;
  const char* const part =
      subject.finding.cause == Cause::weights
          ? "The first loss is already off, so check that all weights are loaded."
      : subject.finding.cause == Cause::optimizer
          ? "The first loss is right, so the weights were loaded. Check that the "
            "optimizer's state, its master weights and the schedule are too."
          : "Check that the weights, the optimizer's state and the schedule are all loaded.";
  return {fmt::format("Right after the resume from step {}, the loss jumped from {} to {}. {}", resume.step,
                      value_text(spike.usual), value_text(spike.peak),
                      spike.recovered_at ? fmt::format("It had recovered by step {}.", *spike.recovered_at)
                                         : fmt::format("It ended at {}.", value_text(spike.last))),
          fmt::format(
              "Unless the data was meant to change, look at the checkpoint. {} Then resume from it again.",
              part)};
}

Wording word_details(const AllocatorRetries& all, const Subject& /*subject*/) {
  return {fmt::format(
              "The GPU's memory is so full that the allocator had to retry {} in {}. Each retry frees its "
              "cache and synchronises the GPU, which can make steps several times as long.",
              counted(all.retries, "time"), counted(all.steps, "step")),
          "Use a slightly smaller micro-batch, or more activation checkpointing. If it is not set yet, try "
          "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True."};
}

Wording word_details(const LoggedDataWait& wait, const Subject& subject) {
  const Nanoseconds cost = *subject.finding.cost;
  return {fmt::format("For {} of each step, training waits for data loading.",
                      percent_text(share(cost, wait.step))),
          kAdviceOnSlowInput,
          {fmt::format("The log gives {} for the data of a step that takes {}.", duration_text(cost),
                       duration_text(wait.step))}};
}

}  // namespace ampscope::reports
