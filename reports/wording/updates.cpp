#include <fmt/format.h>

#include "reports/wording/names.hpp"
#include "reports/wording/topics.hpp"
#include "reports/wording/units.hpp"

namespace ampscope::reports {
namespace {

std::string of_scaler(std::optional<int> scaler) {
  return scaler ? fmt::format(" of scaler {}", *scaler) : "";
}

}  // namespace

Wording word_details(const SkipDisagreement& disagreement, const Subject& subject) {
  Wording wording{
      fmt::format("Ranks disagree on whether to skip {}, first at step {}. Their weights drift apart, "
                  "or one waits in a collective that another never enters.",
                  counted(disagreement.updates, "update"), *subject.finding.step),
      "Allreduce found_inf before deciding, as ShardedGradScaler does, or check the gradients only "
      "after their allreduce."};
  for (const SkipDisagreement::Sides& each : disagreement.first_few) {
    wording.evidence.push_back(fmt::format("Step {}: {} skipped, and {} applied it.", each.step,
                                           ranks_text(each.skipped), ranks_text(each.applied)));
  }
  return wording;
}

Wording word_details(const PeriodicSkips& skips, const Subject& subject) {
  return {fmt::format(
              "An overflow comes every {} steps, {} times in a row from step {}. Whatever only those steps "
              "would teach is lost.",
              skips.period, skips.times, *subject.finding.step),
          fmt::format(
              "Look for a loss term or a batch that comes every {} steps. Give it a scaler of its own, or "
              "compute it in fp32.",
              skips.period)};
}

Wording word_details(const SchedulerOnSkips& schedule, const Subject& /*subject*/) {
  return {fmt::format("The learning-rate schedule advanced {}, {} of them on skipped steps, so it runs ahead "
                      "of the weights.",
                      counted(schedule.ticks, "time"), schedule.on_skipped_steps),
          "Call scheduler.step() only if scaler.get_scale() did not fall in scaler.update()."};
}

Wording word_details(const AllStepsSkipped& skipped, const Subject& /*subject*/) {
  return {
      fmt::format("No step{} was applied: all {} were skipped.", of_scaler(skipped.scaler), skipped.steps),
      skipped.may_still_be_searching
          ? "Start from a lower loss scale, or record more steps to see whether the search ends."
          : "Cure the first overflow. `ampscope record --locate-overflow` says where it begins."};
}

Wording word_details(const OptimizerNeverRan& /*never*/, const Subject& /*subject*/) {
  return {"The weights are never updated: backward passes ran, but no optimizer did.",
          "Check that the loop reaches optimizer.step()."};
}

Wording word_details(const WeightsUnchanged& unchanged, const Subject& /*subject*/) {
  return {fmt::format("The optimizer{} ran, but a sample of its weights stayed the same in all {} checked.",
                      of_scaler(unchanged.scaler), counted(unchanged.steps_checked, "step")),
          "Check that it was given this model's parameters, that the learning rate is above 0, and that "
          "the weights' type is fine enough for so small an update."};
}

Wording word_details(const RanksDiverged& diverged, const Subject& subject) {
  Wording wording{fmt::format("The ranks' weights differ after step {}.", *subject.finding.step),
                  "Look for an update that only some ranks make, or a gradient that is used before its "
                  "allreduce has ended."};
  for (const RanksDiverged::Side& each : diverged.first_few)
    wording.evidence.push_back(
        fmt::format("The checksum is {} on {}.", each.checksum, ranks_text(each.ranks)));
  return wording;
}

}  // namespace ampscope::reports
