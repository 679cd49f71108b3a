#include <fmt/format.h>

#include "reports/wording/names.hpp"
#include "reports/wording/remedies.hpp"
#include "reports/wording/topics.hpp"
#include "reports/wording/units.hpp"

namespace ampscope::reports {
namespace {

constexpr const char* kBalanceExperts =
    "Balance the router's load with an auxiliary loss, a routing bias or a capacity factor (these change the "
    "numerics), or place the busiest experts on different ranks.";

std::string advice_for(const Finding& finding, const std::string& host) {
  const std::string where = host.empty() ? "its machine" : "host " + host;
  const std::optional<Phase> phase = finding.phase;
  if (finding.cause == Cause::expert_load) return kBalanceExperts;
  if (finding.cause == Cause::uneven_batches)
    return "Distribute the samples so that every rank gets the same amount of work. This saves only part of "
           "the cost, because the other ranks take over the extra work.";
  if (finding.machine && phase != Phase::data && phase != Phase::outside && phase != Phase::optimizer) {
    return "Its machine shows nothing unusual. Look for work that only this rank does, such as larger "
           "batches "
           "or Python code of its own, and compare its timeline with another rank's (`ampscope export`).";
  }
  if (finding.cause == Cause::host && phase != Phase::data && phase != Phase::outside) {
    return fmt::format(
        "The bottleneck is this rank's CPU, not its GPU. On {}, check what else runs on its cores and "
        "whether it is pinned to the GPU's NUMA node. Also look for Python code that only this rank runs.",
        where);
  }
  if (!phase)
    return fmt::format(
        "Compare this rank's timeline with another rank's (`ampscope export`), and check the load on {}.",
        where);
  switch (*phase) {
    case Phase::data:
      return fmt::format(
          "Check this rank's share of the dataset and its DataLoader workers, and whether {} has slow "
          "storage or too few free cores.",
          where);
    case Phase::optimizer:
      return "Check whether this rank holds more of the optimizer state than the others, or synchronises "
             "with the GPU for gradient clipping or logging.";
    case Phase::outside:
      return "Find what only this rank does between steps (logging, checkpoints, garbage collection), and "
             "move it off the training thread.";
    default:
      return fmt::format(
          "Check whether this rank gets larger batches, and whether {} is throttled or shared with another "
          "job.",
          where);
  }
}

std::string side_text(const Straggler& late, std::optional<Cause> cause) {
  const std::string times = fmt::format("{} per step, compared with {} on a typical rank",
                                        duration_text(late.cause_time), duration_text(late.usual_cause_time));
  if (cause == Cause::host)
    return fmt::format(" Its CPU launches kernels late, so its GPU is idle for {}.", times);
  if (cause == Cause::device) return fmt::format(" Its kernels take {}.", times);
  if (cause == Cause::uneven_batches)
    return fmt::format(" Its batches are larger, and it computes for {}.", times);
  if (cause != Cause::expert_load) return "";
  return fmt::format(
      " Its experts get more tokens: it exchanges {:.1f} times as much data as a typical rank, and computes "
      "for {}.",
      late.expert_load, times);
}

std::string bubble_text(const BubbleShares& bubble) {
  return fmt::format(
      "The stages are idle for {} of the schedule. With perfectly balanced stages and instant communication, "
      "that would be {}.",
      percent_text(bubble.measured), percent_text(bubble.ideal));
}

}  // namespace

Wording word_details(const Straggler& late, const Subject& subject) {
  const std::optional<Phase> phase = subject.finding.phase;
  Wording wording{
      fmt::format("Rank {} is a straggler: it is late in {} of {}{}, and the other ranks wait for it.",
                  subject.finding.rank->value, late.late_steps, counted(late.steps, "step"),
                  phase_text(phase)),
      advice_for(subject.finding, late.host)};
  if (!subject.finding.module.empty())
    wording.message += fmt::format(" Most of the delay is in {}.", subject.finding.module);
  wording.message += side_text(late, subject.finding.cause);
  if (const auto& ranks = subject.finding.ranks; ranks.size() > 1)
    wording.message +=
        fmt::format(" Also late, but by less: {}.", ranks_text({ranks.begin() + 1, ranks.end()}));
  std::vector<std::string>& evidence = wording.evidence;
  if (phase) {
    evidence.push_back(fmt::format("Its time{} is {} per step, compared with {} on rank {}.",
                                   phase_text(phase).substr(1), duration_text(late.phase_time),
                                   duration_text(late.usual_phase_time), late.usual_rank.value));
  }
  if (late.exposed < late.usual_exposed)
    evidence.push_back(
        fmt::format("It waits on communication for only {} per step, compared with {} on rank {}, so the "
                    "network is not the cause.",
                    duration_text(late.exposed), duration_text(late.usual_exposed), late.usual_rank.value));
  if (late.matched > 0)
    evidence.push_back(fmt::format("It was the last rank to arrive in {} of {}.", late.arrived_last,
                                   counted(late.matched, "collective")));
  if (late.too_few_steps)
    evidence.emplace_back("The run has too few steps to be sure that it is always this rank.");
  return wording;
}

Wording word_details(const UnevenExperts& uneven, const Subject& /*subject*/) {
  return {fmt::format(
              "The load on the experts is uneven: the busiest rank exchanges {:.1f} times as many tokens as "
              "the average rank, and the others wait for it. It is not always the same rank.",
              uneven.imbalance),
          kBalanceExperts};
}

Wording word_details(const UnbalancedStages& stages, const Subject& subject) {
  return {fmt::format("The pipeline is unbalanced: the stage on {} computes for {} per step, compared with "
                      "an average of {}, and the other stages wait for it.",
                      ranks_text(subject.finding.ranks), duration_text(stages.work),
                      duration_text(stages.mean_work)),
          with_code("Move layers from this stage to the others", balance_stages_code(subject.job)),
          {bubble_text(stages.bubble)}};
}

Wording word_details(const PipelineBubble& bubble, const Subject& subject) {
  return {fmt::format("With {} and {}, the pipeline bubble (stages idle while the pipeline fills and drains) "
                      "takes {} of each step.",
                      counted(bubble.stages, "stage"), counted(bubble.chunks, "micro-batch"),
                      percent_text(bubble.share_of_step)),
          with_code("Split the batch into more micro-batches, as long as each is still large enough to keep "
                    "a device busy",
                    more_chunks_code(subject.job, 2 * std::min(bubble.chunks, 1 << 29))),
          {bubble_text(bubble.bubble)}};
}

}  // namespace ampscope::reports
