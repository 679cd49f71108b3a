#include <fmt/format.h>

#include "reports/wording/names.hpp"
#include "reports/wording/remedies.hpp"
#include "reports/wording/topics.hpp"
#include "reports/wording/units.hpp"

namespace ampscope::reports {
namespace {

constexpr const char* kBalanceExperts =
    "Even out the router's load, with a balancing loss or bias or a capacity factor, which change the "
    "numbers; or "
    "spread the busiest experts over different ranks.";

std::string advice_for(const Finding& finding, const std::string& host) {
  const std::string where = host.empty() ? "its machine" : host;
  const std::optional<Phase> phase = finding.phase;
  if (finding.cause == Cause::expert_load) return kBalanceExperts;
  if (finding.cause == Cause::uneven_batches)
    return "Share the samples out so that each rank has equal work. That saves a part of this cost, since "
           "the others take the work on.";
  if (finding.cause == Cause::host && phase != Phase::data && phase != Phase::outside) {
    return fmt::format(
        "Look at its host and not its GPU: what else runs on its cores on {}, whether they are bound and on "
        "the "
        "GPU's NUMA node, and what only this rank does in Python.",
        where);
  }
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

std::string side_text(const Straggler& late, std::optional<Cause> cause) {
  const std::string times = fmt::format("{} a step, against {}", duration_text(late.cause_time),
                                        duration_text(late.usual_cause_time));
  if (cause == Cause::host) return fmt::format(" Its host launches late, so its GPU idles for {}.", times);
  if (cause == Cause::device) return fmt::format(" Its kernels take {}.", times);
  if (cause == Cause::uneven_batches)
    return fmt::format(" Its batches are larger, and it computes for {}.", times);
  if (cause != Cause::expert_load) return "";
  return fmt::format(
      " Its experts get more tokens: it exchanges {:.1f} times the usual rank's bytes, and computes for {}.",
      late.expert_load, times);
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
      advice_for(subject.finding, late.host)};
  if (!subject.finding.module.empty())
    wording.message += fmt::format(" Most of the delay is in {}.", subject.finding.module);
  wording.message += side_text(late, subject.finding.cause);
  if (const auto& ranks = subject.finding.ranks; ranks.size() > 1)
    wording.message += fmt::format(" Also late, by less: {}.", ranks_text({ranks.begin() + 1, ranks.end()}));
  std::vector<std::string>& evidence = wording.evidence;
  if (phase) {
    evidence.push_back(fmt::format("Its {} phase takes {} a step, against {} on rank {}.", name_of(*phase),
                                   duration_text(late.phase_time), duration_text(late.usual_phase_time),
                                   late.usual_rank.value));
  }
  if (late.exposed < late.usual_exposed)
    evidence.push_back(fmt::format(
        "It has {} of exposed comm a step, against {} on rank {}, so the network is not the cause.",
        duration_text(late.exposed), duration_text(late.usual_exposed), late.usual_rank.value));
  if (late.matched > 0)
    evidence.push_back(fmt::format("It was the last to arrive in {} of {}.", late.arrived_last,
                                   counted(late.matched, "matched collective")));
  if (late.too_few_steps) evidence.emplace_back("So few steps cannot show that it is always this rank.");
  return wording;
}

Wording word_details(const UnevenExperts& uneven, const Subject& /*subject*/) {
  return {fmt::format("The experts' load is uneven: the fullest rank exchanges {:.1f} times the mean rank's "
                      "tokens, and the "
                      "others wait for it. It is not always the same rank.",
                      uneven.imbalance),
          kBalanceExperts};
}

Wording word_details(const UnbalancedStages& stages, const Subject& subject) {
  return {fmt::format(
              "The stage on {} works for {} a step, against a mean of {}, and the others wait for it.",
              ranks_text(subject.finding.ranks), duration_text(stages.work), duration_text(stages.mean_work)),
          with_code("Move layers from it to the other stages", balance_stages_code(subject.job)),
          {bubble_text(stages.bubble)}};
}

Wording word_details(const PipelineBubble& bubble, const Subject& subject) {
  return {fmt::format("With {} and {}, filling and draining the pipeline takes {} of a step.",
                      counted(bubble.stages, "stage"), counted(bubble.chunks, "chunk"),
                      percent_text(bubble.share_of_step)),
          with_code("Split the batch into more chunks (micro-batches), as long as each is large enough to "
                    "fill a device",
                    more_chunks_code(subject.job, 2 * std::min(bubble.chunks, 1 << 29))),
          {bubble_text(bubble.bubble)}};
}

}  // namespace ampscope::reports
