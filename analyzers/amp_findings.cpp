#include "analyzers/amp_findings.hpp"

#include <fmt/format.h>

#include <algorithm>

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

Finding verdict_finding(const Run& run, const AmpResult& amp) {
  const bool collapsed = amp.verdict == AmpVerdict::collapsed;
  Finding finding{.id = collapsed ? "scale_collapse" : "scale_unstable",
                  .severity = collapsed ? Severity::critical : Severity::warning,
                  .cost = lost_per_step(run, amp),
                  .message = fmt::format("Mixed precision {}: {}.",
                                         collapsed ? "has collapsed" : "is unstable", amp.reason)};
  const auto worst = std::ranges::max_element(amp.scalers, {}, &ScalerResult::verdict);
  finding.step = worst->last_streak_step;
  if (worst->initial_scale) {
    finding.evidence.push_back(fmt::format("The scale began at {}, was lowest at {} and ended at {}.",
                                           scale_text(*worst->initial_scale), scale_text(*worst->min_scale),
                                           scale_text(*worst->final_scale)));
  }
  const auto bad_loss = std::ranges::find(amp.overflows, false, &OverflowEvent::loss_finite);
  if (bad_loss != amp.overflows.end() && bad_loss->step) {
    finding.evidence.push_back(
        fmt::format("The loss itself was not finite at step {}, before any scaling.", *bad_loss->step));
    finding.advice =
        "No scale cures a forward pass that is not finite. Find the layer with `ampscope record "
        "--locate-overflow`.";
  } else {
    finding.advice =
        "Find the layer and rank with `ampscope record --locate-overflow`. If gradients are growing, lower "
        "the learning rate or use bf16.";
  }
  return finding;
}

}  // namespace

void add_amp_findings(const Run& run, const AmpResult& amp, Findings& findings) {
  if (amp.verdict >= AmpVerdict::unstable) findings.push_back(verdict_finding(run, amp));
}

}  // namespace ampscope
