#include <fmt/format.h>

#include "analyzers/numerics/origins.hpp"
#include "reports/wording/names.hpp"
#include "reports/wording/topics.hpp"
#include "reports/wording/units.hpp"

namespace ampscope::reports {
namespace {

/// The parts of a Sequential are named by number, which reads badly alone.
std::string module_text(const std::string& module) {
  const bool begins_with_digit = module.find_first_of("0123456789") == 0;
  return begins_with_digit ? "module " + module : module;
}

/// "At step 7, NaN arose on rank 1 in the forward pass of blocks.2."
std::string origin_text(const OverflowEvent& event) {
  const std::string when = event.step ? fmt::format("At step {}", *event.step) : "At the first";
  if (!event.origin)
    return when +
           (event.scale ? ", the loss was not finite before it was scaled." : ", the loss was not finite.");
  const Origin& origin = *event.origin;
  return fmt::format("{}, {} arose on rank {} in the {} pass of {}{}.", when,
                     origin.value == NonFinite::nan ? "NaN" : "Inf", event.rank->value, name_of(origin.pass),
                     origin.compiled ? "the compiled region " : "", module_text(origin.module));
}

std::string advice_for(const JobSettings& job, const OverflowEvent& event) {
  const bool is_wide = job.has_wide_range();
  const std::string wide =
      fmt::format("The run is in {}, whose range needs no loss scale, so leave the scale alone. ",
                  name_of(job.dtype.value_or(FloatType::fp32)));
  if (!event.origin) {
    const char* locate =
        job.locates_overflows
            ? "No rank's own passes went wrong: look at the allreduce, and at what follows it."
            : "Find the layer and rank with `ampscope record --locate-overflow`.";
    if (is_wide) return wide + locate;
    if (event.loss_finite == false)
      return fmt::format("No scale cures a loss that is not finite. {}", locate);
    return fmt::format("{} If gradients are growing, lower the learning rate or use bf16.", locate);
  }
  const Origin& origin = *event.origin;
  if (origin.module == "(input)")
    return "The batch was not finite when it reached the model. Check that rank's data.";
  std::string advice = is_wide ? wide : "";
  const std::string module = module_text(origin.module);
  if (const auto value = value_too_large_to_cast(event)) {
    advice += fmt::format(
        "Values up to {:.3g} reach {}, and fp16 ends at 65504. Normalise them, use bf16, or run it in "
        "fp32 with autocast off.",
        *value, module);
  } else if (origin.value == NonFinite::nan && event.cause == OverflowCause::fault) {
    advice += fmt::format(
        "Look in {} for 0/0, the log or root of a number that is not positive, a row that is "
        "wholly masked, or a weight that is NaN already.",
        module);
  } else if (is_wide || origin.dtype != "fp16") {
    advice += fmt::format(
        "Look in {} for a division by zero, the root or log of zero, or an exp() without bound. "
        "If values grow from step to step, lower the learning rate.",
        module);
  } else if (origin.pass == Pass::forward) {
    advice += fmt::format(
        "The activations of {} pass 65504, fp16's largest number. Use bf16, or run it in "
        "fp32 with autocast off.",
        module);
  } else {
    advice += fmt::format(
        "The gradients of {} pass fp16's range. Lower the learning rate, use bf16, or run "
        "it in fp32 with autocast off.",
        module);
  }
  if (origin.compiled)
    advice += " To see inside this compiled region, record once without torch.compile or TorchScript.";
  return advice;
}

/// Nothing for a reason that an overflow's own advice fits.
std::optional<std::string> advice_for_log(const AmpReason& reason) {
  const char* const locate =
      "run it again from the last good checkpoint under `ampscope record --locate-overflow`";
  switch (reason.kind) {
    case AmpReason::Kind::died_of_nan:
      return fmt::format(
          "To find the layer, {}. If it always fails on one machine, suspect that GPU; if at one step, "
          "that batch.",
          locate);
    case AmpReason::Kind::scaler_gave_up:
      return fmt::format(
          "A lower minimum would not help: the values themselves are not finite. Use bf16, or {}.", locate);
    case AmpReason::Kind::loss_is_zero:
      return fmt::format(
          "The Hugging Face Trainer prints 0 for a loss that is NaN, unless logging_nan_inf_filter=False. "
          "Check that not every label is masked, and {}.",
          locate);
    default:
      return std::nullopt;
  }
}

}  // namespace

Wording word_details(const ScaleTrouble& trouble, const Subject& subject) {
  const bool collapsed = subject.finding.id == FindingId::scale_collapse;
  const bool blames_the_loss = trouble.first_bad_loss && !trouble.event.origin;
  // Without a loss scale, the cause need have nothing to do with precision.
  Wording wording{
      fmt::format(
          "{} {}: {}.",
          trouble.scaler.initial_scale || !subject.job.has_wide_range() ? "Mixed precision" : "Training",
          collapsed ? "has collapsed" : "is unstable", reason_text(trouble.reason)),
      advice_for(subject.job, blames_the_loss ? *trouble.first_bad_loss : trouble.event)};
  wording.advice = advice_for_log(trouble.reason).value_or(wording.advice);
  if (const ScalerResult& scaler = trouble.scaler; scaler.initial_scale) {
    wording.evidence.push_back(fmt::format("The scale began at {}, was lowest at {} and ended at {}.",
                                           scale_text(*scaler.initial_scale), scale_text(*scaler.min_scale),
                                           scale_text(*scaler.final_scale)));
  }
  if (trouble.event.origin) wording.evidence.push_back(origin_text(trouble.event));
  if (trouble.first_bad_loss) {
    wording.evidence.push_back(fmt::format("The loss itself was not finite at step {}, before any scaling.",
                                           *trouble.first_bad_loss->step));
  }
  return wording;
}

Wording word_details(const IncurableOverflows& faults, const Subject& subject) {
  const std::string what = faults.first.scale
                               ? fmt::format("{} came from a fault that a lower loss scale does not prevent.",
                                             counted(faults.count, "overflow"))
                               : fmt::format("{} gave Inf or NaN.", counted(faults.count, "step"));
  Wording wording{fmt::format("{} {}", what, origin_text(faults.first)),
                  advice_for(subject.job, faults.first)};
  if (faults.began_as_inf + faults.began_as_nan > 0)
    wording.evidence.push_back(
        fmt::format("{} began as Inf, and {} as NaN.", faults.began_as_inf, faults.began_as_nan));
  for (const Magnitude& each : faults.first.before)
    wording.evidence.push_back(
        fmt::format("Just before, the largest magnitude in {} was {:.4g}.", each.module, each.largest));
  return wording;
}

}  // namespace ampscope::reports
