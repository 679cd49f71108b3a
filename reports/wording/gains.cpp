#include "reports/wording/gains.hpp"

#include <fmt/format.h>

#include "reports/wording/units.hpp"

namespace ampscope::reports {
namespace {

std::string supposition_text(PredictedGain::Supposes supposes) {
  using enum PredictedGain::Supposes;
  switch (supposes) {
    case twice_the_chunks:
      return " with twice as many micro-batches";
    case no_resharding:
      return " if the weights stay gathered";
    case free_transfers:
      return " if communication took no time";
    case none_of_it:
      return " if this lost time were removed entirely";
    case faster_products:
      return fmt::format(" if the multiplications run {:g} times as fast", PredictedGain::kFasterProducts);
    case the_advice:
    case as_measured:
      break;
  }
  return {};
}

const char* why_less(const Finding& finding) {
  using enum PredictedGain::Supposes;
  switch (finding.gain->supposes) {
    case twice_the_chunks:
      return "half of the bubble remains, and each micro-batch adds some overhead";
    case no_resharding:
      return "the all-gathers of the forward pass and the gradient reductions remain";
    case free_transfers:
      return "the rest of that time is spent waiting for other ranks or for the CPU";
    case faster_products:
      return "the multiplications still take some time, and the CPU or the network may then be the "
             "bottleneck";
    default:
      break;
  }
  switch (finding.id) {
    case FindingId::unbalanced_stages:
      return "the other stages take over the work";
    case FindingId::straggler:
    case FindingId::uneven_experts:
      return "part of the delay overlaps communication, or the other ranks' own delays";
    case FindingId::single_bucket:
    case FindingId::small_buckets:
    case FindingId::exposed_comm:
    case FindingId::fp32_gradients:
    case FindingId::reduction_every_micro_batch:
      return "the last bucket, and any traffic that outlasts the backward pass, still cannot overlap compute";
    default:
      return "the step would then wait for something else (communication, another rank or the CPU)";
  }
}

}  // namespace

std::string gain_text(const Finding& finding) {
  const PredictedGain& gain = *finding.gain;
  return fmt::format("Predicted saving{}: {} per step, {} over the run.", supposition_text(gain.supposes),
                     duration_text(gain.time), duration_text(gain.run_time));
}

std::string gain_note(const Finding& finding) {
  if (!(finding.cost > 0)) return {};
  if (!finding.gain) {
    return finding.cause == Cause::uneven_batches
               ? "The saving is not predicted, because evening out the batches moves work to other ranks."
               : "The saving is not predicted: ampscope cannot simulate this change, or the input has too "
                 "few ranks or steps.";
  }
  const PredictedGain& gain = *finding.gain;
  if (gain.on_its_own) {
    return fmt::format(
        "That is on top of the other findings' savings. On its own, it would save {} per step.",
        duration_text(*gain.on_its_own));
  }
  const double part = share(gain.time, *finding.cost);
  if (part > 1.2) {
    return "The saving exceeds the cost above, which is an average over ranks, because the simulation also "
           "counts the waiting and the slower compute that this problem causes.";
  }
  if (part >= 0.8) return {};
  if (gain.with_the_others)
    return fmt::format("Other ranks are late too. Fixing all of them would save {} per step.",
                       duration_text(*gain.with_the_others));
  return fmt::format("The saving is less than the cost because {}.", why_less(finding));
}

}  // namespace ampscope::reports
