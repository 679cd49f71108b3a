#include <algorithm>

#include "analyzers/diagnosis/diagnoses.hpp"

namespace ampscope {
namespace {

std::optional<Nanoseconds> lost_per_step(const Run& run, const AmpResult& amp) {
  if (!amp.lost_share) return std::nullopt;
  const auto durations = slowest_durations(run.ranks, false);
  double total = 0;
  for (const auto& [number, duration] : durations) total += static_cast<double>(duration);
  return std::llround(*amp.lost_share * total / static_cast<double>(durations.size()));
}

Finding scale_trouble(const Run& run, const AmpResult& amp) {
  ScaleTrouble trouble{amp.reason, *std::ranges::max_element(amp.scalers, {}, &ScalerResult::verdict)};
  const ScalerResult& worst = trouble.scaler;
  const std::optional<std::int64_t> step =
      worst.poisoned_step                                                  ? worst.poisoned_step
      : amp.reason.kind >= AmpReason::Kind::died_of_nan && amp.reason.step ? amp.reason.step
                                                                           : worst.last_streak_step;
  const auto first = std::ranges::find_if(amp.overflows, [&](const OverflowEvent& event) {
    return event.scaler == worst.scaler && step && event.step >= step;
  });
  if (!amp.overflows.empty()) trouble.event = first != amp.overflows.end() ? *first : amp.overflows.back();
  const auto bad_loss = std::ranges::find(amp.overflows, false, &OverflowEvent::loss_finite);
  if (bad_loss != amp.overflows.end() && bad_loss->step) trouble.first_bad_loss = *bad_loss;
  return {.id = amp.verdict == AmpVerdict::collapsed ? FindingId::scale_collapse : FindingId::scale_unstable,
          .rank = trouble.event.origin ? trouble.event.rank : amp.reason.rank,
          .cost = lost_per_step(run, amp),
          .step = step,
          .module = trouble.event.origin ? trouble.event.origin->module : "",
          .details = trouble};
}

std::optional<Finding> incurable_overflows(const AmpResult& amp) {
  const auto first = std::ranges::find(amp.overflows, OverflowCause::fault, &OverflowEvent::cause);
  if (first == amp.overflows.end()) return std::nullopt;
  IncurableOverflows faults{.first = *first};
  for (const OverflowEvent& event : amp.overflows) {
    if (event.cause != OverflowCause::fault) continue;
    faults.count += event.count;
    if (event.origin) ++(event.origin->value == NonFinite::inf ? faults.began_as_inf : faults.began_as_nan);
  }
  std::optional<Phase> phase;
  if (first->origin) phase = first->origin->pass == Pass::forward ? Phase::forward : Phase::backward;
  return Finding{.id = FindingId::incurable_overflow,
                 .severity = first->outcome == Outcome::applied ? Severity::critical : Severity::warning,
                 .rank = first->rank,
                 .phase = phase,
                 .step = first->step,
                 .module = first->origin ? first->origin->module : "",
                 .details = faults};
}

}  // namespace

Findings find_overflow_trouble(const Figures& figures) {
  Findings findings;
  if (figures.amp.verdict >= AmpVerdict::unstable)
    findings.push_back(scale_trouble(figures.run, figures.amp));
  if (auto finding = incurable_overflows(figures.amp)) findings.push_back(std::move(*finding));
  return findings;
}

}  // namespace ampscope
