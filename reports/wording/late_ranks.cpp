#include <fmt/format.h>

#include "reports/wording/topics.hpp"
#include "reports/wording/units.hpp"

namespace ampscope::reports {
namespace {

std::string advice_for(std::optional<Phase> phase, const std::string& host) {
  const std::string where = host.empty() ? "its machine" : host;
  if (!phase)
    return fmt::format(
        "Compare its timeline with another rank's (`ampscope export`), and check the load on {}.", where);
  switch (*phase) {
    case Phase::data:
      return fmt::format("Check its shard, its data loader's workers, and the storage and free cores of {}.",
                         where);
    case Phase::optimizer:
      return "Check whether it holds more of the optimizer's state, or waits for the GPU in clipping or "
             "logging.";
    case Phase::outside:
      return "Move what only it does between steps (logging, checkpoints, garbage collection) off the "
             "training thread.";
    default:
      return fmt::format("Check whether its batches are larger, and whether {} is throttled or shared.",
                         where);
  }
}

std::string phase_text(std::optional<Phase> phase) {
  if (!phase) return "";
  if (phase == Phase::outside) return ", between steps";
  return fmt::format(", in {}", phase == Phase::data ? "data loading" : name_of(*phase));
}

std::string bubble_text(const BubbleShares& bubble) {
  return fmt::format(
      "The stages wait for {} of the schedule. Equal stages with instant messages would for {}.",
      percent_text(bubble.measured), percent_text(bubble.ideal));
}

}  // namespace

Wording word_details(const Straggler& late, const Subject& subject) {
  const std::optional<Phase> phase = subject.finding.phase;
  Wording wording{
      fmt::format("Rank {} is late in {} of {}{}, and the others wait for it.", subject.finding.rank->value,
                  late.late_steps, counted(late.steps, "step"), phase_text(phase)),
      advice_for(phase, late.host)};
  std::vector<std::string>& evidence = wording.evidence;
  if (phase) {
    evidence.push_back(fmt::format("Its {} phase takes {} a step, against {} on rank {}.", name_of(*phase),
                                   duration_text(late.phase_time), duration_text(late.usual_phase_time),
                                   late.usual_rank.value));
  }
  evidence.push_back(
      fmt::format("It has {} of exposed comm a step, against {} on rank {}, so the network is not the cause.",
                  duration_text(late.exposed), duration_text(late.usual_exposed), late.usual_rank.value));
  if (late.matched > 0)
    evidence.push_back(fmt::format("It was the last to arrive in {} of {}.", late.arrived_last,
                                   counted(late.matched, "matched collective")));
  if (late.too_few_steps) evidence.emplace_back("So few steps cannot show that it is always this rank.");
  return wording;
}

Wording word_details(const UnbalancedStages& stages, const Subject& subject) {
  return {fmt::format(
              "The stage on rank {} works for {} a step, against a mean of {}, and the others wait for it.",
              subject.finding.rank->value, duration_text(stages.work), duration_text(stages.mean_work)),
          "Move layers off it (the trainer's `--balance auto`), or check whether its device is throttled or "
          "shared.",
          {bubble_text(stages.bubble)}};
}

Wording word_details(const PipelineBubble& bubble, const Subject& /*subject*/) {
  return {fmt::format("With {} and {}, filling and draining the pipeline takes {} of a step.",
                      counted(bubble.stages, "stage"), counted(bubble.chunks, "chunk"),
                      percent_text(bubble.share_of_step)),
          "Use more chunks (the trainer's `--chunks`), as long as each is large enough to fill a device.",
          {bubble_text(bubble.bubble)}};
}

}  // namespace ampscope::reports
