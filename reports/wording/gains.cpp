#include "reports/wording/gains.hpp"

#include <fmt/format.h>

#include "reports/wording/units.hpp"

namespace ampscope::reports {
namespace {

std::string supposition_text(PredictedGain::Supposes supposes) {
  using enum PredictedGain::Supposes;
  switch (supposes) {
    case twice_the_chunks:
      return " with twice the chunks";
    case no_resharding:
      return " if the weights stay gathered";
    case free_transfers:
      return " if transfers took no time";
    case none_of_it:
      return " if none of it were left";
    case faster_products:
      return fmt::format(" if they run {:g} times as fast", PredictedGain::kFasterProducts);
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
      return "half of the bubble remains, and each chunk has its overhead";
    case no_resharding:
      return "the forward pass's gathers and the reductions remain";
    case free_transfers:
      return "the rest is waiting for other ranks or for the host";
    case faster_products:
      return "the products still take time, and the host or the link may then set the pace";
    default:
      break;
  }
  switch (finding.id) {
    case FindingId::unbalanced_stages:
      return "the other stages take over the work";
    case FindingId::straggler:
    case FindingId::uneven_experts:
      return "part of the delay runs beside communication, or beside the other ranks' own delays";
    case FindingId::single_bucket:
    case FindingId::small_buckets:
    case FindingId::exposed_comm:
    case FindingId::fp32_gradients:
    case FindingId::reduction_every_micro_batch:
      return "the last bucket stays exposed, with all that backward is too short to hide";
    default:
      return "the step then waits for something else: communication, another rank or the host";
  }
}

}  // namespace

std::string gain_text(const Finding& finding) {
  const PredictedGain& gain = *finding.gain;
  return fmt::format("Predicted gain{}: {} a step, {} over the run.", supposition_text(gain.supposes),
                     duration_text(gain.time), duration_text(gain.run_time));
}

std::string gain_note(const Finding& finding) {
  if (!(finding.cost > 0)) return {};
  if (!finding.gain) {
    return finding.cause == Cause::uneven_batches
               ? "No gain is predicted, since even batches move the work to other ranks."
               : "No gain is predicted: the replay cannot make this change, or the input lacks ranks or "
                 "steps for it.";
  }
  const PredictedGain& gain = *finding.gain;
  const double part = share(gain.time, *finding.cost);
  if (part > 1.2) {
    return "That is more than its cost, which is of the mean rank: the replay also counts the waiting and "
           "the slower "
           "compute that follow from it.";
  }
  if (part >= 0.8) return {};
  if (gain.with_the_others)
    return fmt::format("Other ranks are late too. With all on time, a step saves {}.",
                       duration_text(*gain.with_the_others));
  return fmt::format("That is less than its cost: {}.", why_less(finding));
}

}  // namespace ampscope::reports
