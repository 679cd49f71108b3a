#include <fmt/format.h>
#include <fmt/ranges.h>

#include <span>

#include "reports/wording/names.hpp"
#include "reports/wording/topics.hpp"
#include "reports/wording/units.hpp"

namespace ampscope::reports {
namespace {

constexpr std::size_t kMostInASentence = 3;
constexpr std::size_t kMostAsEvidence = 12;

std::string of_optimizer(std::optional<int> optimizer) {
  return optimizer ? fmt::format(" of optimizer {}", *optimizer) : "";
}

std::string since_text(const ReplicasDiffer& difference) {
  if (!difference.equal_in)
    return fmt::format("already at step {}, the first that was compared", difference.found_in);
  if (*difference.equal_in + 1 == difference.found_in)
    return fmt::format("since step {}", *difference.equal_in);
  return fmt::format("since one of steps {} to {}", *difference.equal_in, difference.found_in - 1);
}

std::string advice_on(const ReplicasDiffer& difference) {
  if (difference.is_between_groups)
    return "The wrapper reduces over only some of the ranks that hold these weights. If all train one model, "
           "give it a process group of them all, also of those that split a sequence.";
  if (difference.is_presumed)
    return "If the ranks are meant to train one model, wrap it in DistributedDataParallel, or allreduce its "
           "gradients. Ranks that each train their own model need no change.";
  if (difference.is_reduced == false &&
      difference.parameters.size() * 2 > static_cast<std::size_t>(difference.compared))
    return "Call the wrapped model and not its `.module`, and run the last backward pass of each step "
           "outside "
           "no_sync(). A hand-written allreduce must end before the gradients are clipped or used.";
  if (difference.is_reduced == false)
    return "Include these parameters in the allreduce. DDP reduces only those that its module held, and that "
           "required a gradient, when it was wrapped.";
  if (!difference.equal_in)
    return "Give every rank the same initial weights: use one seed, or broadcast them from rank 0 after they "
           "are "
           "last initialised or loaded.";
  if (difference.rates_differ_from)
    return "Advance the learning rate's schedule in the same way on every rank.";
  return "Look for code that changes weights on some ranks only, such as loading a checkpoint, clipping by a "
         "local norm or a random update. If there is none, suspect that rank's GPU. Resume from a checkpoint "
         "from before those steps.";
}

std::string change_text(std::string_view name, const LostState& lost) {
  if (!lost.before || !lost.after || lost.before == lost.after) return "";
  return fmt::format(" The {} went from {} to {}.", name, value_text(*lost.before), value_text(*lost.after));
}

}  // namespace

Wording word_details(const ReplicasDiffer& difference, const Subject& subject) {
  const std::vector<RankNumber>& odd = subject.finding.ranks;
  const bool is_one = difference.parameters.size() == 1;
  Wording wording{
      fmt::format(
          "{} {} {} {}.", listed_text(difference.parameters, 1), is_one ? "differs" : "differ",
          odd.empty() ? "between the ranks" : fmt::format("between {} and the others", ranks_text(odd)),
          since_text(difference)),
      advice_on(difference)};
  const char* const gradients = is_one ? "Its gradient is" : "Their gradients are";
  if (difference.is_reduced == false)
    wording.message +=
        fmt::format(" {} {} reduced.", gradients, difference.was_reduced ? "no longer" : "never");
  if (difference.is_reduced == true) wording.message += fmt::format(" {} reduced as usual.", gradients);
  if (difference.rates_differ_from)
    wording.message +=
        fmt::format(" The ranks' learning rates differ from step {}.", *difference.rates_differ_from);

  if (difference.equal_in && *difference.equal_in + 1 < difference.found_in && !is_one)
    wording.advice +=
        fmt::format(" To find the step and the first parameter, record with --fingerprint {}:{}.",
                    *difference.equal_in, difference.found_in + 1);

  for (const auto& side :
       std::span(difference.sides).first(std::min(kMostInASentence, difference.sides.size())))
    wording.evidence.push_back(
        fmt::format("One value of {} is on {}.", difference.parameters.front(), ranks_text(side)));
  if (!is_one)
    wording.evidence.push_back("The first to differ: " + listed_text(difference.parameters, kMostAsEvidence) +
                               ".");
  wording.evidence.push_back(fmt::format("By the end, {} of the {} that the ranks share differed.",
                                         difference.differing, counted(difference.compared, "parameter")));
  return wording;
}

Wording word_details(const RepeatedData& repeats, const Subject& /*subject*/) {
  if (repeats.cause == Cause::same_order) {
    return {fmt::format("Every epoch reads the data in the same order: the batches come again after {}.",
                        counted(repeats.steps, "step")),
            repeats.by_sampler ? "Call sampler.set_epoch(epoch) before each epoch."
                               : "Unless that is meant, shuffle the data with a new seed for each epoch."};
  }
  const std::string ranks = ranks_text(repeats.ranks);
  const std::string waste = fmt::format("{} of the throughput is repeated work", percent_text(repeats.share));
  if (repeats.by_sampler && repeats.cause == Cause::same_batches) {
    return {
        fmt::format("Several of {} take the same part of DistributedSampler's data, so {}.", ranks, waste),
        "Give DistributedSampler the rank within the data-parallel group, and not the local rank."};
  }
  if (repeats.by_sampler) {
    return {
        fmt::format(
            "DistributedSampler has different seeds on {}, so their samples overlap, and over an epoch {}.",
            ranks, waste),
        "Give DistributedSampler the same seed on every rank, and call set_epoch() with the same epoch."};
  }
  return {repeats.cause == Cause::same_batches
              ? fmt::format("The same batches go to {}, so {}.", ranks, waste)
              : fmt::format("The samples of {} overlap. In the first steps, {}.", ranks, waste),
          "Give each data-parallel rank its own part of the data: use DistributedSampler, split an iterable "
          "dataset by rank, or add the rank to the seed that draws the batches."};
}

Wording word_details(const IdleWeights& idle, const Subject& /*subject*/) {
  const bool is_one = idle.modules.size() == 1;
  const std::string who = fmt::format("{} ({} of the trainable weights)",
                                      listed_text(idle.modules, kMostInASentence), percent_text(idle.share));
  const std::string steps = fmt::format("did not change from step {} to {}", idle.first_step, idle.last_step);
  const std::vector<std::string> evidence{"The parameters: " + listed_text(idle.parameters, kMostAsEvidence) +
                                          "."};
  if (idle.cause == Cause::unknown) {
    return {fmt::format("{} {} in an optimizer, but {}.", who,
                        is_one ? "gets gradients and is" : "get gradients and are", steps),
            "In bf16 or fp16 their updates may be rounded away: keep them in fp32. Otherwise check the "
            "learning rate of their group.",
            evidence};
  }
  if (idle.cause == Cause::no_gradient && idle.share == 1) {
    return {
        fmt::format("No weight had a gradient other than 0, in the steps from {} to {} that were sampled.",
                    idle.first_step, idle.last_step),
        "Check that zero_grad() does not come between backward() and step(), and that the loss depends on "
        "the weights."};
  }
  if (idle.cause == Cause::no_gradient) {
    return {fmt::format("{} never {} a gradient, and {}.", who, is_one ? "gets" : "get", steps),
            "Look for a detach() or a no_grad() on the way to the loss, an output that is not used, or a "
            "reentrant "
            "checkpoint whose input needs no gradient. If that is meant, call requires_grad_(False).",
            evidence};
  }
  return {
      fmt::format("{} {} in no optimizer, and {}.", who,
                  is_one ? "gets gradients but is" : "get gradients but are", steps),
      "Make the optimizer after the model's last change, and give it these parameters. If they are meant to "
      "stay as they are, call requires_grad_(False).",
      evidence};
}

Wording word_details(const GradientsKept& kept, const Subject& /*subject*/) {
  return {
      fmt::format(
          "The gradients{} are never zeroed, so each update uses the sum of all earlier ones. That was so "
          "in all {} checked.",
          of_optimizer(kept.optimizer), counted(kept.steps_checked, "step")),
      "Call optimizer.zero_grad() after each optimizer.step()."};
}

Wording word_details(const ZeroRate& zero, const Subject& /*subject*/) {
  return {fmt::format("The learning rate{} is 0{} from step {} on, so {} trained nothing.",
                      of_optimizer(zero.optimizer), zero.ranks.empty() ? "" : " on " + ranks_text(zero.ranks),
                      zero.from, counted(zero.steps, "step")),
          zero.from == 0
              ? "Check that the scheduler's step() is called, on every rank."
              : "Give the schedule the run's real number of updates, and advance it once for each."};
}

Wording word_details(const LostState& lost, const Subject& /*subject*/) {
  const std::string resume = fmt::format("When the job resumed at step {}", lost.job_step);
  if (lost.cause == Cause::weights) {
    const std::string which = lost.modules.empty()
                                  ? "the weights"
                                  : "the weights of " + listed_text(lost.modules, kMostInASentence);
    return {fmt::format("{}, {} {}.{}", resume, which,
                        lost.are_initial ? "were the initial ones, and not the checkpoint's"
                                         : "were not the checkpoint's",
                        change_text("loss", lost)),
            "Load them with strict=True. A prefix in the keys, such as `module.` or `_orig_mod.`, makes "
            "strict=False load nothing. Then resume from that checkpoint again."};
  }
  if (lost.cause == Cause::optimizer) {
    return {resume + ", the optimizer's state began again from nothing.",
            "Save optimizer.state_dict() with the weights, and load it before the first step."};
  }
  if (lost.cause == Cause::schedule) {
    return {fmt::format("{}, the learning rate's schedule began again.{}", resume, change_text("rate", lost)),
            "Save the scheduler's state_dict() with the weights, and load it before the first step."};
  }
  return {fmt::format("{}, the data went back to the batch of step {}, and is read again from there.", resume,
                      lost.went_back_to),
          "Save the place in the data with the weights, as torchdata's StatefulDataLoader does, or skip the "
          "batches that were used."};
}

}  // namespace ampscope::reports
