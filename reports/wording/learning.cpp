#include <fmt/format.h>

#include <cmath>

#include "reports/wording/names.hpp"
#include "reports/wording/topics.hpp"
#include "reports/wording/units.hpp"

namespace ampscope::reports {
namespace {

std::string what_happened(const Spike& spike) {
  std::string signal = spike.signal == Signal::loss ? "loss" : "gradient norm";
  if (!spike.name.empty()) signal += " of " + spike.name;
  std::string where;
  if (!spike.first_ranks.empty() && spike.ranks_seen > 1) where = " on " + ranks_text(spike.first_ranks);
  if (spike.first_ranks.empty() && spike.ranks_seen > 1 && spike.signal == Signal::loss) {
    where = spike.ranks_reached == spike.ranks_seen
                ? " on all ranks"
                : fmt::format(" on {} of {} ranks", spike.ranks_reached, spike.ranks_seen);
  }
  if (!std::isfinite(spike.first)) {
    const bool may_be_older = std::isnan(spike.usual) && spike.step > 1;
    return fmt::format("At step {}{}, the {} was {}{}, and the update was applied.", spike.step,
                       may_be_older ? " or earlier" : "", signal, value_text(spike.first), where);
  }
  const bool jumped = spike.cause == Cause::bad_batch || spike.first == spike.peak;
  return fmt::format("{} step {}, the {} {} from {} to {}{}.", jumped ? "At" : "From", spike.step, signal,
                     jumped ? "jumped" : "rose", value_text(spike.usual),
                     value_text(jumped ? spike.first : spike.peak), where);
}

std::string what_followed(const Spike& spike) {
  const bool spread = spike.cause == Cause::bad_batch &&
                      spike.ranks_reached > std::ssize(spike.first_ranks) && spike.ranks_seen > 1;
  const char* lead = spread ? "It then spread to other ranks. " : "";
  if (spike.recovered_at)
    return fmt::format("{}The run had recovered by step {}.", lead, *spike.recovered_at);
  if (!spike.recovered) return fmt::format("{}The run ended too soon to tell whether it recovers.", lead);
  return fmt::format("{}The run did not recover, and ended at {}.", lead, value_text(spike.last));
}

std::string advice_for(const LossSpikes& spikes, const Subject& subject) {
  const Spike& spike = spikes.worst;
  // Without its norm, a step whose gradients were not finite shows only in the next one's loss.
  const bool shows_a_step_late = !std::isfinite(spike.first) && spike.signal == Signal::loss &&
                                 spike.cause != Cause::bad_batch && !spikes.norm;
  if (shows_a_step_late && spike.step == 0) {
    return "No update has run yet, so the cause is in the first weights, the first batch or the forward "
           "pass. "
           "`ampscope record --locate-overflow` names the layer.";
  }
  if (shows_a_step_late && spike.recovered != true) {
    return "The previous update may be the one that corrupted the weights. Resume from a checkpoint whose "
           "weights are all finite, and find the step and the layer with `ampscope record --locate-overflow "
           "--save-bad-batch DIR`.";
  }
  std::string advice;
  if (spike.recovered == false) advice = fmt::format("Resume from a checkpoint before step {}. ", spike.step);
  const char* clip =
      spikes.is_clipped || subject.job.framework == Framework::trainer
          ? ""
          : " If the job does not clip gradients yet, clipping limits the damage (and changes the numerics).";
  const char* save =
      subject.finding.saved_batch.empty() ? " (`ampscope record --save-bad-batch DIR` saves it)" : "";
  if (spike.cause == Cause::bad_batch) {
    return advice + fmt::format("{}, so the batch is the likely cause. Look at that step's data{}.{}",
                                spike.ranks_seen > 1
                                    ? "The other ranks have the same weights and had a normal loss"
                                    : "The spike lasted only one step",
                                save, std::isfinite(spike.first) ? clip : "");
  }
  if (!std::isfinite(spike.first)) {
    return advice +
           fmt::format(
               "Skip the update whenever the gradient norm is Inf or NaN, and look at that step's data{}.",
               save);
  }
  if (spike.cause == Cause::divergence && spike.readings > 1) {
    return advice + fmt::format(
                        "No single batch explains it. Unless the data or the loss function was meant to "
                        "change at that step, lower the learning rate or lengthen its warm-up.{}",
                        clip);
  }
  return advice +
         fmt::format("Look at that step's data{}, and at the learning rate at that step.{}", save, clip);
}

const char* how_to_keep_fp32_weights(const JobSettings& job) {
  if (job.framework == Framework::trainer) return "Use --opt-level O2, which keeps fp32 master weights.";
  if (job.framework == Framework::transformers)
    return "Keep the weights in fp32: load the model with dtype=torch.float32, and set bf16=True in "
           "TrainingArguments.";
  if (job.framework == Framework::lightning)
    return "Keep the weights in fp32: build the model in fp32, and use precision=\"bf16-mixed\".";
  if (job.sharding >= Sharding::zero0)
    return "Keep fp32 master weights: enable bf16 in DeepSpeed's configuration, with ZeRO stage 1 or above.";
  if (job.framework == Framework::accelerate)
    return "Keep the weights in fp32: build the model in fp32, and use "
           "Accelerator(mixed_precision=\"bf16\").";
  if (job.sharding == Sharding::fsdp2)
    return "Keep the weights in fp32: build the model in fp32, and give fully_shard "
           "MixedPrecisionPolicy(param_dtype=torch.bfloat16).";
  if (job.sharding == Sharding::fsdp1)
    return "Keep the weights in fp32: build the model in fp32, and give FSDP "
           "MixedPrecision(param_dtype=torch.bfloat16).";
  return "Keep the weights in fp32, and run the forward pass under torch.autocast.";
}

}  // namespace

Wording word_details(const LossSpikes& spikes, const Subject& subject) {
  Wording wording{what_happened(spikes.worst) + ' ' + what_followed(spikes.worst),
                  advice_for(spikes, subject)};
  if (spikes.count > 1) wording.message += fmt::format(" It is the worst of {} spikes.", spikes.count);
  if (spikes.norm && spikes.usual_norm && spikes.worst.signal == Signal::loss) {
    wording.evidence.push_back(fmt::format("The gradient norm in that step was {}, compared with {} before.",
                                           value_text(*spikes.norm), value_text(*spikes.usual_norm)));
  }
  for (const Spike& other : spikes.first_others) wording.evidence.push_back(what_happened(other));
  return wording;
}

Wording word_details(const LostUpdates& lost, const Subject& subject) {
  const std::string& dtype = lost.worst.front().dtype;
  Wording wording{
      fmt::format("{} of the weights that get a gradient do not change in a step, because the "
                  "update is too small for {} and is rounded away.",
                  percent_text(lost.share), dtype),
      fmt::format("{} This changes the numerics, and doubles the memory for the weights{}.",
                  how_to_keep_fp32_weights(subject.job),
                  subject.job.framework == Framework::trainer || dtype != "bf16"
                      ? ""
                      : " and the optimizer state. An alternative that needs no extra memory is stochastic "
                        "rounding: torchao.optim._AdamW(..., bf16_stochastic_round=True)")};
  for (const LayerRounding& layer : lost.worst)
    wording.evidence.push_back(
        fmt::format("{} loses {} of its updates.", layer.module, percent_text(layer.lost_share)));
  if (lost.frozen_layers > 0)
    wording.evidence.push_back(
        fmt::format("{} of {} lose 99% or more.", lost.frozen_layers, counted(lost.layers, "layer")));
  wording.evidence.push_back(
      fmt::format("Measured on samples of the weights in {}.", counted(lost.sampled_steps, "step")));
  return wording;
}

}  // namespace ampscope::reports
