#include <fmt/format.h>

#include "reports/wording/names.hpp"
#include "reports/wording/topics.hpp"
#include "reports/wording/units.hpp"

namespace ampscope::reports {
namespace {

constexpr const char* kCheckTheHost =
    "Look at the host: other processes on its cores, swapping, and Python work that grows or comes now and "
    "then.";
constexpr const char* kCheckTheNetwork =
    "No rank's own work has grown, so look at the network: other jobs' traffic, and links with errors.";
constexpr const char* kCheckTheData =
    "Look at the storage and at which samples are read then. More loader workers, a larger `prefetch_factor` "
    "and "
    "`persistent_workers=True` smooth the supply.";

const char* what_it_goes_to(Cause cause) {
  switch (cause) {
    case Cause::garbage_collection:
      return "Python's garbage collection";
    case Cause::allocator:
      return "taking GPU memory from the driver and giving it back";
    case Cause::checkpoint:
      return "saving checkpoints";
    case Cause::evaluation:
      return "evaluation";
    case Cause::compilation:
      return "compiling again";
    case Cause::data:
      return "waiting for data now and then";
    case Cause::uneven_batches:
      return "waiting for the rank with the largest batch";
    default:
      return "stalls with no known cause";
  }
}

/// The framework's setting for how often it does this.
std::string how_often(const JobSettings& job, const char* in_transformers, const char* in_lightning) {
  if (job.framework == Framework::transformers) return fmt::format(" (`{}`)", in_transformers);
  return job.framework == Framework::lightning ? fmt::format(" (`{}`)", in_lightning) : "";
}

std::string advice_for_unknown(const Stalls& stalls, const Subject& subject) {
  if (stalls.side == Cause::communication) return kCheckTheNetwork;
  if (stalls.side == Cause::device)
    return "The kernels take longer then. Check whether those batches are larger, and whether the GPU is "
           "throttled.";
  if (!subject.job.marks_pauses && subject.job.framework != Framework::trainer)
    return "This input does not show why. Garbage collection is a common cause, and `ampscope record` tells "
           "it from others.";
  return subject.finding.phase == Phase::outside ? "Look at what the loop does between those steps, such as "
                                                   "logging or saving in a way of its own."
                                                 : kCheckTheHost;
}

std::string advice_for(const Stalls& stalls, const Subject& subject) {
  switch (*subject.finding.cause) {
    case Cause::garbage_collection:
      return "Call `gc.freeze()` once the model and the data are set up, which shortens each collection. Or "
             "call "
             "`gc.disable()`, and `gc.collect()` only every few hundred steps, in the same step on all "
             "ranks.";
    case Cause::allocator:
      return "Take `torch.cuda.empty_cache()` out of the loop. If it has none, memory is short or "
             "fragmented: use a "
             "smaller batch, or set PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True.";
    case Cause::checkpoint:
      return fmt::format(
          "Save to faster storage, or in the background, or less often{}, which loses more work in a crash.",
          how_often(subject.job, "save_steps", "every_n_train_steps"));
    case Cause::evaluation:
      return fmt::format(
          "Evaluate less often{}, or on fewer samples{}.{}",
          how_often(subject.job, "eval_steps", "val_check_interval"),
          stalls.others_wait ? ", or share the samples between all ranks" : "",
          subject.job.framework == Framework::transformers || subject.job.framework == Framework::lightning
              ? ""
              : " If these passes are part of training, as rollouts are, mark them with "
                "`ampscope.phase(\"forward\")`.");
    case Cause::compilation:
      return "Run with TORCH_LOGS=recompiles to see why. Pad the inputs to a few shapes, or compile with "
             "`dynamic=True`.";
    case Cause::data:
      return kCheckTheData;
    case Cause::uneven_batches:
      return "Give the ranks equal work in each step: group samples of like length, or pack them to one "
             "length. That "
             "changes which samples share a batch.";
    default:
      return advice_for_unknown(stalls, subject);
  }
}

std::string side_text(Cause side) {
  if (side == Cause::host) return " The host is slow and not the GPU, which idles.";
  if (side == Cause::device) return " The GPU is slow and not the host: its kernels take longer.";
  return side == Cause::communication ? " The time goes to communication, on all ranks." : "";
}

}  // namespace

Wording word_details(const Stalls& stalls, const Subject& subject) {
  const Finding& finding = subject.finding;
  std::string message = fmt::format("{} of the time after warm-up goes to {}{}.", percent_text(stalls.share),
                                    what_it_goes_to(*finding.cause),
                                    finding.cause == Cause::data ? "" : phase_text(finding.phase));
  if (stalls.in_turn) {
    message += fmt::format(" It falls on {} in turn, and each time all wait.", ranks_text(finding.ranks));
  } else if (stalls.others_wait) {
    message += fmt::format(" It falls on {}, and the others wait.", ranks_text(finding.ranks));
  }
  if (finding.cause == Cause::unknown) message += side_text(stalls.side);
  return {message,
          advice_for(stalls, subject),
          {fmt::format("It makes {} of {} slow. The worst is step {}, by {}.", stalls.slow_steps,
                       counted(stalls.steps, "step"), *finding.step, duration_text(stalls.worst))}};
}

Wording word_details(const SlowerPace& slower, const Subject& subject) {
  const Slowdown& slowdown = slower.slowdown;
  Wording wording{
      fmt::format("From step {} {}, a step takes {} in place of {}.", slowdown.first_step,
                  slowdown.recovered_at ? fmt::format("until step {}", *slowdown.recovered_at) : "on",
                  duration_text(slowdown.pace), duration_text(slowdown.pace_before))};
  const Growth& growth = slowdown.growth;
  if (!slowdown.ranks.empty()) {
    wording.message += fmt::format(
        " The time grew on {}{}.",
        slower.on_all_ranks && slowdown.ranks.size() > 1 ? "all ranks" : ranks_text(slowdown.ranks),
        phase_text(growth.phase));
  }
  if (growth.phase != Phase::data) wording.message += side_text(growth.side);

  wording.advice = "If the job changes its own work at that step, this is the price. ";
  if (subject.finding.cause == Cause::data) {
    wording.advice = kCheckTheData;
  } else if (growth.side == Cause::communication) {
    wording.advice += kCheckTheNetwork;
  } else if (growth.side == Cause::device) {
    wording.advice +=
        "Otherwise check the GPU's clocks, temperature and power, and whether another process uses it.";
  } else if (slowdown.ranks.empty()) {
    wording.advice += "This input does not show where the time goes. `ampscope record` does.";
  } else {
    wording.advice += kCheckTheHost;
  }
  return wording;
}

}  // namespace ampscope::reports
