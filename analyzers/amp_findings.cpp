#include "analyzers/amp_findings.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "analyzers/origins.hpp"
#include "analyzers/ranks.hpp"
#include "analyzers/units.hpp"

namespace ampscope {
namespace {

std::optional<Nanoseconds> lost_per_step(const Run& run, const AmpResult& amp) {
  if (!amp.lost_share) return std::nullopt;
  const auto durations = slowest_durations(run, false);
  double total = 0;
  for (const auto& [number, duration] : durations) total += static_cast<double>(duration);
  return std::llround(*amp.lost_share * total / static_cast<double>(durations.size()));
}

std::string advice_for(const Run& run, const OverflowEvent& event) {
  const std::string dtype = run.config("dtype").value_or("");
  const bool is_wide = dtype == "bf16" || dtype == "fp32" || dtype == "fp64";
  const std::string wide =
      fmt::format("The run is in {}, whose range needs no loss scale, so leave the scale alone. ", dtype);
  if (!event.origin) {
    const char* locate =
        run.config("locate_overflow")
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

Finding verdict_finding(const Run& run, const AmpResult& amp) {
  const bool collapsed = amp.verdict == AmpVerdict::collapsed;
  Finding finding{.id = collapsed ? "scale_collapse" : "scale_unstable",
                  .severity = collapsed ? Severity::critical : Severity::warning,
                  .cost = lost_per_step(run, amp),
                  .message = fmt::format("Mixed precision {}: {}.",
                                         collapsed ? "has collapsed" : "is unstable", amp.reason)};
  const auto worst = std::ranges::max_element(amp.scalers, {}, &ScalerResult::verdict);
  finding.step = worst->poisoned_step ? worst->poisoned_step : worst->last_streak_step;
  if (worst->initial_scale) {
    finding.evidence.push_back(fmt::format("The scale began at {}, was lowest at {} and ended at {}.",
                                           scale_text(*worst->initial_scale), scale_text(*worst->min_scale),
                                           scale_text(*worst->final_scale)));
  }
  // The overflow that began the trouble, or else the last.
  const auto first = std::ranges::find_if(amp.overflows, [&](const OverflowEvent& event) {
    return event.scaler == worst->scaler && finding.step && event.step >= finding.step;
  });
  const OverflowEvent unknown;
  const OverflowEvent& event = first != amp.overflows.end() ? *first
                               : amp.overflows.empty()      ? unknown
                                                            : amp.overflows.back();
  if (event.origin) {
    finding.rank = event.rank;
    finding.evidence.push_back(origin_text(event));
  }
  const auto bad_loss = std::ranges::find(amp.overflows, false, &OverflowEvent::loss_finite);
  const bool has_bad_loss = bad_loss != amp.overflows.end() && bad_loss->step;
  if (has_bad_loss) {
    finding.evidence.push_back(
        fmt::format("The loss itself was not finite at step {}, before any scaling.", *bad_loss->step));
  }
  finding.advice = advice_for(run, has_bad_loss && !event.origin ? *bad_loss : event);
  return finding;
}

void add_fault_finding(const Run& run, const AmpResult& amp, Findings& findings) {
  const auto first = std::ranges::find(amp.overflows, OverflowCause::fault, &OverflowEvent::cause);
  if (first == amp.overflows.end()) return;
  std::int64_t faults = 0;
  std::map<NonFinite, std::int64_t> values;
  for (const OverflowEvent& event : amp.overflows) {
    if (event.cause != OverflowCause::fault) continue;
    faults += event.count;
    if (event.origin) ++values[event.origin->value];
  }
  Finding finding{
      .id = "incurable_overflow",
      .severity = first->outcome == Outcome::applied ? Severity::critical : Severity::warning,
      .rank = first->rank,
      .message = fmt::format("No loss scale cures {}. {}", counted(faults, "overflow"), origin_text(*first)),
      .advice = advice_for(run, *first),
      .step = first->step};
  if (first->origin) finding.phase = name_of(first->origin->pass);
  if (!values.empty()) {
    finding.evidence.push_back(
        fmt::format("{} began as Inf, and {} as NaN.", values[NonFinite::inf], values[NonFinite::nan]));
  }
  for (const Magnitude& each : first->before) {
    finding.evidence.push_back(
        fmt::format("Just before, the largest magnitude in {} was {:.4g}.", each.module, each.largest));
  }
  findings.push_back(std::move(finding));
}

}  // namespace

void add_amp_findings(const Run& run, const AmpResult& amp, Findings& findings) {
  if (amp.verdict >= AmpVerdict::unstable) findings.push_back(verdict_finding(run, amp));
  add_fault_finding(run, amp, findings);
  add_update_findings(run, amp, findings);
}

}  // namespace ampscope
