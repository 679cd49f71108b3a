#include <fmt/format.h>

#include <bit>

#include "analyzers/base/statistics.hpp"
#include "analyzers/replay/forecast.hpp"
#include "reports/wording/remedies.hpp"
#include "reports/wording/topics.hpp"
#include "reports/wording/units.hpp"

namespace ampscope::reports {
namespace {

std::vector<std::string> evidence_of(const Exposure& exposure) {
  std::vector<std::string> evidence{fmt::format(
      "Exposed comm a step: {} that backward could hide, {} of unavoidable tail, {} in other collectives, "
      "{}.",
      duration_text(exposure.recoverable), duration_text(exposure.tail), duration_text(exposure.other),
      exposure.wait ? duration_text(*exposure.wait) + " of waiting for other ranks"
                    : "waiting for other ranks included")};
  if (exposure.reductions > 0) {
    evidence.push_back(
        fmt::format("Gradients{} take the link for {} in {}; backward {} {}.",
                    exposure.gradient_bytes ? fmt::format(" ({})", bytes_text(*exposure.gradient_bytes)) : "",
                    duration_text(exposure.gradient_transfer), counted(exposure.reductions, "reduction"),
                    exposure.backward_assumed ? "is not marked, and is assumed to take" : "takes",
                    duration_text(exposure.backward)));
  }
  return evidence;
}

/// The power of two at or below it, and at least 1 KiB.
std::int64_t round_size(std::int64_t bytes) {
  return static_cast<std::int64_t>(
      std::bit_floor(static_cast<std::uint64_t>(std::max<std::int64_t>(bytes, 1024))));
}

std::string_view sharding_name(const JobSettings& job) {
  return !job.sharding ? "the sharded job" : job.sharding >= Sharding::zero0 ? "ZeRO" : "FSDP";
}

/// Empty where the weights are gathered only once a step already.
std::string gather_less_advice(const JobSettings& job) {
  const bool gathers_twice = job.sharding && job.reshards_after_forward != false &&
                             (job.sharding <= Sharding::fsdp2 || job.sharding == Sharding::zero3);
  if (!gathers_twice) return "";
  return ' ' + with_code(
                   "If memory allows, keep the weights gathered from forward to backward, which saves a "
                   "gather of each",
                   keep_gathered_code(job));
}

std::string overlap_advice(const JobSettings& job) {
  if (!job.on_gpu)
    return "On CPUs they cannot run beside compute, so only fewer bytes or more work for each helps." +
           gather_less_advice(job);
  if (job.sharding >= Sharding::zero0) {
    const Code code = overlap_code(job);
    return (code
                ? with_code("Reduce gradients beside backward, at the cost of memory for their buckets", code)
                : "Give each rank more work for each step, with a larger micro-batch.") +
           gather_less_advice(job);
  }
  if (!job.sharding)
    return "Start each gather and reduction while the layer before it still computes, and wait for it only "
           "when it is needed.";
  return with_code(
             "Take out what makes the host wait between layers, so that FSDP can prefetch the next unit "
             "while this one "
             "computes, or prefetch it explicitly",
             overlap_code(job)) +
         gather_less_advice(job);
}

std::string advice_for(ExposedComm::Reason reason, const JobSettings& job) {
  using enum ExposedComm::Reason;
  switch (reason) {
    case one_unit:
      return with_code(
          "The whole model is one FSDP unit, so nothing can overlap. Shard each layer before the model, with "
          "the same mesh and precision policy as the model",
          shard_by_layer_code(job));
    case shards_not_overlapped:
      return overlap_advice(job);
    case shards_too_slow:
      return "They overlap, but take longer than the compute beside them. Use a larger micro-batch, or shard "
             "only within "
             "each machine and replicate across machines." +
             gather_less_advice(job);
    case activations:
      return "Each layer waits for them, so no bucket size or prefetch can hide them. Keep the group on one "
             "machine's "
             "fastest links, or split the layers over fewer ranks and use the others for data parallelism.";
    case experts:
      return "The experts wait for their tokens. Keep the expert group on the fastest links or make it "
             "smaller, or route each "
             "token to fewer experts, which changes the model.";
    case between_stages:
      return "Cut the model where activations are small, or put neighbouring stages on a faster link.";
    case other_collectives:
      return "Most is in collectives whose purpose is not known: see the bandwidth table for their sizes. "
             "Make them fewer, or "
             "start them earlier and wait only when their result is needed.";
    case buckets_start_late:
      return "Reductions start late, or compute waits for them. Start each as soon as its gradients are "
             "ready, and wait for it only before the optimizer. `--full` shows when each is launched.";
    case last_bucket:
      return "Most is the last bucket, which nothing is left to hide. Smaller buckets shorten it.";
    case link_too_slow:
      break;
  }
  return "A faster link, less data, or more work for each reduction (accumulation, larger batches) shortens "
         "it; bucket size does not.";
}

std::string what_is_exposed(ExposedComm::Reason reason, const JobSettings& job) {
  using enum ExposedComm::Reason;
  switch (reason) {
    case one_unit:
    case shards_not_overlapped:
    case shards_too_slow:
      return fmt::format("{}'s gathers of parameters and reductions of gradients", sharding_name(job));
    case activations:
      return "the activations of tensor or context parallelism";
    case experts:
      return "the all-to-alls of the experts";
    case between_stages:
      return "messages between stages";
    case other_collectives:
      return "collectives that reduce no gradients";
    default:
      return "the reductions of gradients";
  }
}

std::vector<std::string> evidence_of(const ExposedComm& exposed) {
  if (exposed.reason <= ExposedComm::Reason::last_bucket) return evidence_of(exposed.exposure);
  std::vector<std::string> evidence;
  for (const Traffic& each : exposed.traffic) {
    if (!each.exposed || !is_worth_telling(*each.exposed, exposed.exposure.step)) continue;
    evidence.push_back(
        fmt::format("For {}: {} a step{}, with {} of transfer. {} is exposed, waiting included.",
                    name_of(each.purpose), counted(std::max(1LL, std::llround(each.count)), "collective"),
                    each.bytes ? " of " + bytes_text(*each.bytes) + " in all" : "",
                    duration_text(*each.transfer), duration_text(*each.exposed)));
  }
  constexpr auto kReasons = names("", "mostly waiting for another rank", "with no compute beside them",
                                  "outlasting the compute beside them");
  for (const UnitTraffic& each : exposed.worst_units) {
    if (!each.reason || each.reason == ExposureReason::hidden) continue;
    evidence.push_back(fmt::format("The {} of {} are exposed for {} a step, {}.",
                                   each.purpose == Purpose::parameters ? "gathers" : "reductions", each.unit,
                                   duration_text(*each.exposed),
                                   kReasons[static_cast<std::size_t>(*each.reason)]));
  }
  return evidence;
}

const char* effect_text(SuspectVariable::Effect effect) {
  using enum SuspectVariable::Effect;
  switch (effect) {
    case launches_block:
      return "makes every launch wait for its kernel, so nothing overlaps";
    case one_hardware_queue:
      return "puts all streams into one hardware queue, where a waiting collective holds up compute";
    case host_waits:
      return "makes the host wait for collectives";
    case timed_events:
      return "adds timed CUDA events, which can serialise streams";
    case checks_each_collective:
      return "checks each collective with further blocking ones";
    case no_peer_transfers:
      return "keeps NCCL off NVLink and direct PCIe transfers";
    case no_shared_memory:
      return "keeps NCCL off shared memory";
    case no_rdma:
      return "keeps NCCL off InfiniBand and RoCE";
    case only_sockets:
      break;
  }
  return "keeps NCCL on TCP sockets";
}

}  // namespace

Wording word_details(const NoCommunication& /*none*/, const Subject& /*subject*/) {
  return {"The run has several ranks, but no communication was found, so it may be counted as compute.",
          "Look for it among the top kernels, and name it with --comm-kernel REGEX."};
}

Wording word_details(const RepeatedReduction& repeated, const Subject& subject) {
  const JobSettings& job = subject.job;
  const char* sentence =
      job.sharding >= Sharding::zero2
          ? "ZeRO does so from stage 2 on. If memory allows whole gradients, use stage 1"
      : job.sharding ? "If memory allows whole gradients, reduce them only in the last micro-batch"
                     : "Run the forward and backward pass of all but the last micro-batch without reducing";
  return {fmt::format("The same gradients are reduced {} times a step, once for each micro-batch.",
                      repeated.exposure.rounds),
          with_code(sentence, reduce_once_code(job)), evidence_of(repeated.exposure)};
}

Wording word_details(const SingleBucket& single, const Subject& subject) {
  Wording wording{fmt::format("Gradients go in one bucket{}, which cannot start until backward has ended.",
                              single.bytes ? " of " + bytes_text(*single.bytes) : ""),
                  "Use about four smaller buckets.", evidence_of(single.exposure)};
  if (single.bytes) {
    const std::int64_t size = round_size(*single.bytes / 4);
    wording.advice =
        with_code("Use buckets of about " + bytes_text(size), bucket_size_code(subject.job, size));
  }
  if (const Code code = subject.job.sharding ? overlap_code(subject.job) : std::nullopt)
    wording.advice += ' ' + with_code("They run beside backward only with", code);
  return wording;
}

Wording word_details(const SmallBuckets& small, const Subject& subject) {
  const Exposure& exposure = small.exposure;
  const Code code = exposure.gradient_bytes
                        ? bucket_size_code(subject.job, round_size(*exposure.gradient_bytes /
                                                                   exposure.rounds / SmallBuckets::kAdvised))
                        : std::nullopt;
  return {fmt::format(
              "Gradients go in {} reductions a step, and even the fastest take {} each: latency dominates.",
              exposure.reductions, duration_text(exposure.fastest_transfer)),
          with_code(fmt::format("Gather them into about {} buckets", SmallBuckets::kAdvised), code),
          evidence_of(exposure)};
}

Wording word_details(const ExposedComm& exposed, const Subject& subject) {
  return {fmt::format("Communication runs with no compute beside it for {} of a step, {}. Most of it is {}.",
                      percent_text(share(*subject.finding.cost, exposed.exposure.step)),
                      exposed.exposure.wait && !exposed.lacks_ranks ? "not counting waits for other ranks"
                                                                    : "waits for other ranks included",
                      what_is_exposed(exposed.reason, subject.job)),
          advice_for(exposed.reason, subject.job) +
              (exposed.lacks_ranks ? " Give the traces of all ranks to rule out a late one." : ""),
          evidence_of(exposed)};
}

Wording word_details(const Fp32Gradients& wide, const Subject& subject) {
  return {
      "Gradients are sent in fp32, and the link needs longer for them than backward takes.",
      with_code("Send them in bf16, which keeps their range but rounds them, so the results change a little",
                narrow_gradients_code(subject.job)),
      evidence_of(wide.exposure)};
}

Wording word_details(const SlowNetwork& slow, const Subject& /*subject*/) {
  return {fmt::format(
              "Collectives reach {} of the baseline's bandwidth at their sizes, with all waiting taken out.",
              percent_text(slow.share_of_baseline)),
          "Compare NCCL's transport and algorithm in both runs (NCCL_DEBUG=INFO), and look for other traffic "
          "on the link.",
          evidence_of(slow.exposure)};
}

Wording word_details(const SuspectVariable& suspect, const Subject& /*subject*/) {
  return {fmt::format("{}={} {}.", suspect.name, suspect.value, effect_text(suspect.effect)),
          "Unless the job needs it, unset it and compare the two runs.",
          {fmt::format("Exposed comm is {} a step.", duration_text(suspect.exposed))}};
}

}  // namespace ampscope::reports
