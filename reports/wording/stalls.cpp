#include <fmt/format.h>

#include "reports/wording/names.hpp"
#include "reports/wording/remedies.hpp"
#include "reports/wording/topics.hpp"
#include "reports/wording/units.hpp"

namespace ampscope::reports {
namespace {

constexpr const char* kCheckTheHost =
    "Check the CPU side: other processes on the same cores, swapping, and Python work that grows over time "
    "or runs only in some steps.";
constexpr const char* kCheckTheJob =
    "The machine shows nothing unusual, so look for work that grows over time or runs only in some steps.";
constexpr const char* kCheckTheNetwork =
    "No rank is computing for longer, so check the network for traffic from other jobs and for links with "
    "errors.";
constexpr const char* kCheckTheData =
    "Check the storage, and which samples are read in those steps. More DataLoader workers, a larger "
    "`prefetch_factor` and `persistent_workers=True` help to absorb such delays.";

const char* what_it_goes_to(Cause cause) {
  switch (cause) {
    case Cause::garbage_collection:
      return "Python's garbage collection";
    case Cause::allocator:
      return "allocating and freeing GPU memory through the CUDA driver";
    case Cause::checkpoint:
      return "saving checkpoints";
    case Cause::evaluation:
      return "evaluation";
    case Cause::compilation:
      return "recompilation";
    case Cause::data:
      return "occasional waits for data";
    case Cause::uneven_batches:
      return "waiting for the rank with the largest batch";
    default:
      return "stalls with no known cause";
  }
}

std::string in_brackets(const JobSettings& job, Remedy remedy) {
  const Code flag = flag_for(job, remedy);
  return flag ? fmt::format(" (`{}`)", *flag) : "";
}

std::string advice_for_unknown(const Stalls& stalls, const Subject& subject) {
  if (stalls.side == Cause::communication) return kCheckTheNetwork;
  if (subject.finding.machine && subject.finding.phase != Phase::outside) return kCheckTheJob;
  if (stalls.side == Cause::device)
    return "The kernels take longer in those steps. Check whether those batches are larger, and whether the "
           "GPU is throttled.";
  if (!subject.job.marks_pauses && subject.job.framework != Framework::trainer)
    return "This input does not show the cause. Record the job with `ampscope record`, which tells "
           "checkpoints, "
           "evaluation, garbage collection and waits for data apart.";
  return subject.finding.phase == Phase::outside ? "Check what the training loop does between those steps, "
                                                   "such as logging or custom checkpoint code."
                                                 : kCheckTheHost;
}

std::string advice_for(const Stalls& stalls, const Subject& subject) {
  switch (*subject.finding.cause) {
    case Cause::garbage_collection:
      if (const Code flag = flag_for(subject.job, Remedy::collect_garbage_together))
        return with_code("Collect garbage rarely, and in the same step on all ranks", flag);
      return "Call `gc.freeze()` once the model and the data are set up, which makes each collection "
             "shorter. Or call `gc.disable()`, and run `gc.collect()` every few hundred steps, in the same "
             "step on all ranks.";
    case Cause::allocator:
      return "Remove `torch.cuda.empty_cache()` from the loop. If the loop does not call it, GPU memory is "
             "nearly full or fragmented: use a smaller batch, or set "
             "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True.";
    case Cause::checkpoint:
      return fmt::format(
          "Save to faster storage, save asynchronously{}, or save less often{}. Saving less often loses more "
          "work in a crash.",
          in_brackets(subject.job, Remedy::save_in_background),
          in_brackets(subject.job, Remedy::save_less_often));
    case Cause::evaluation:
      return fmt::format("Evaluate less often{}, or on fewer samples{}.{}",
                         in_brackets(subject.job, Remedy::evaluate_less_often),
                         stalls.others_wait ? ", or split the evaluation across all ranks" : "",
                         flag_for(subject.job, Remedy::evaluate_less_often)
                             ? ""
                             : " If these passes are the rollouts of reinforcement learning, wrap them in "
                               "`ampscope.phase(\"rollouts\")`.");
    case Cause::compilation:
      return "Run with TORCH_LOGS=recompiles to see why. Pad the inputs to a few shapes, or compile with "
             "`dynamic=True`.";
    case Cause::data:
      return kCheckTheData;
    case Cause::uneven_batches:
      return "Give the ranks equal work in each step: batch samples of similar length together, or pack them "
             "to a fixed length. This changes which samples share a batch.";
    default:
      return advice_for_unknown(stalls, subject);
  }
}

std::string side_text(Cause side) {
  if (side == Cause::host) return " The delay is on the CPU side, and the GPU sits idle.";
  if (side == Cause::device) return " The delay is on the GPU, whose kernels take longer.";
  return side == Cause::communication ? " The extra time is spent in communication, on all ranks." : "";
}

}  // namespace

Wording word_details(const Stalls& stalls, const Subject& subject) {
  const Finding& finding = subject.finding;
  std::string message =
      fmt::format("{} of the time after warm-up goes to {}{}.", percent_text(stalls.share),
                  finding.machine && finding.machine->cause ? "stalls" : what_it_goes_to(*finding.cause),
                  finding.cause == Cause::data ? "" : phase_text(finding.phase));
  if (stalls.in_turn) {
    message += fmt::format(" It hits {} in different steps, and each time all the other ranks wait.",
                           ranks_text(finding.ranks));
  } else if (stalls.others_wait) {
    message += fmt::format(" It happens on {}, and the other ranks wait.", ranks_text(finding.ranks));
  }
  if (finding.cause == Cause::unknown) message += side_text(stalls.side);
  return {message,
          advice_for(stalls, subject),
          {fmt::format("It slows down {} of {}. The worst is step {}, which takes {} longer than usual.",
                       stalls.slow_steps, counted(stalls.steps, "step"), *finding.step,
                       duration_text(stalls.worst))}};
}

Wording word_details(const SlowerPace& slower, const Subject& subject) {
  const Slowdown& slowdown = slower.slowdown;
  Wording wording{fmt::format(
      "Training slowed down: from step {} {}, a step takes {} instead of {}.", slowdown.first_step,
      slowdown.recovered_at ? fmt::format("until step {}", *slowdown.recovered_at) : "on",
      duration_text(slowdown.pace), duration_text(slowdown.pace_before))};
  const Growth& growth = slowdown.growth;
  if (!slowdown.ranks.empty()) {
    wording.message += fmt::format(
        " The extra time is spent on {}{}.",
        slower.on_all_ranks && slowdown.ranks.size() > 1 ? "all ranks" : ranks_text(slowdown.ranks),
        phase_text(growth.phase));
  }
  if (growth.phase != Phase::data) wording.message += side_text(growth.side);

  wording.advice = "This is expected if the job's workload changes at that step. ";
  if (subject.finding.cause == Cause::data) {
    wording.advice = kCheckTheData;
  } else if (growth.side == Cause::communication) {
    wording.advice += kCheckTheNetwork;
  } else if (subject.finding.machine && !slowdown.ranks.empty()) {
    wording.advice += kCheckTheJob;
  } else if (growth.side == Cause::device) {
    wording.advice +=
        "Check the GPU's clocks, temperature and power, and whether another process is using it.";
  } else if (slowdown.ranks.empty() && slower.has_summaries) {
    wording.advice +=
        "No step with detail shows where the time goes. While the job runs, `ampscope watch --trace 20` "
        "records some.";
  } else if (slowdown.ranks.empty()) {
    wording.advice +=
        "This input does not show where the time goes; record the job with `ampscope record` to find out.";
  } else {
    wording.advice += kCheckTheHost;
  }
  return wording;
}

}  // namespace ampscope::reports
