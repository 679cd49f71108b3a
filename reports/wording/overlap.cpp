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
      "Communication that compute does not overlap, per step: {} of gradient traffic that the backward pass "
      "could hide, {} that it cannot hide (the last bucket, or whatever takes longer than the pass), {} in "
      "other "
      "collectives, {}.",
      duration_text(exposure.recoverable), duration_text(exposure.tail), duration_text(exposure.other),
      exposure.wait ? duration_text(*exposure.wait) + " waiting for other ranks"
                    : "including any waiting for other ranks")};
  if (exposure.reductions > 0) {
    evidence.push_back(fmt::format(
        "Sending the gradients{} takes {} in {}; the backward pass {} {}.",
        exposure.gradient_bytes ? fmt::format(" ({})", bytes_text(*exposure.gradient_bytes)) : "",
        duration_text(exposure.gradient_transfer), counted(exposure.reductions, "reduction"),
        exposure.backward_assumed ? "is not marked in the trace, and is assumed to take" : "takes",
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
                   "If memory allows, keep the weights gathered between the forward and backward passes, "
                   "which saves one all-gather of each weight",
                   keep_gathered_code(job));
}

std::string overlap_advice(const JobSettings& job) {
  if (!job.on_gpu)
    return "On CPUs these collectives cannot overlap compute, so send less data or use a larger "
           "micro-batch." +
           gather_less_advice(job);
  if (job.sharding >= Sharding::zero0) {
    const Code code = overlap_code(job);
    return (code ? with_code("Overlap the gradient reductions with the backward pass, which needs extra "
                             "memory for the buckets",
                             code)
                 : "Use a larger micro-batch, so that each rank computes more for the same communication.") +
           gather_less_advice(job);
  }
  if (!job.sharding)
    return with_code(
        "Start each all-gather and reduction while the previous layer is still computing, and wait for it "
        "only when its result is needed",
        overlap_code(job));
  return with_code(
             "FSDP should fetch the next layer's weights while the current layer computes. Remove any "
             "CPU-GPU synchronisation between layers, or prefetch explicitly",
             overlap_code(job)) +
         gather_less_advice(job);
}

std::string advice_for(ExposedComm::Reason reason, const JobSettings& job) {
  using enum ExposedComm::Reason;
  switch (reason) {
    case one_unit:
      return with_code(
          "The whole model is a single FSDP unit, so communication cannot overlap compute. Shard each layer "
          "first and then the whole model, using the same mesh and precision policy for all",
          shard_by_layer_code(job));
    case shards_not_overlapped:
      return overlap_advice(job);
    case shards_too_slow:
      return "These collectives do overlap compute, but take longer than it. Use a larger micro-batch, or "
             "shard only within each machine and replicate across machines (HSDP)." +
             gather_less_advice(job);
    case activations:
      return "Each layer needs their result at once, so no bucket size or prefetching can hide them. Keep "
             "the group within one machine, on its fastest links, or split the layers over fewer ranks and "
             "use the rest for data parallelism.";
    case experts:
      return "The experts cannot start until their tokens arrive. Keep the expert-parallel group on the "
             "fastest links or make it smaller. Routing each token to fewer experts also helps, but changes "
             "the model.";
    case between_stages:
      return "Split the model where the activations are small, or connect neighbouring stages with a faster "
             "link.";
    case other_collectives:
      return "ampscope cannot tell what these collectives are for; the Bandwidth table lists their sizes. "
             "Issue fewer of them, or start them earlier and wait only when the result is needed.";
    case buckets_start_late:
      if (const Code code = job.sharding ? std::nullopt : overlap_code(job))
        return with_code("Reduce the gradients while the backward pass still runs", code);
      return "The reductions start late, or compute blocks on them. Under DDP, smaller buckets start "
             "sooner. If your own code reduces the gradients, start each reduction as soon as they are "
             "ready, and wait for it only before the optimizer step. `--full` shows when each is launched.";
    case last_bucket:
      return "Most of this is the last bucket, which is sent after the backward pass ends. Use smaller "
             "buckets to shorten it.";
    case link_too_slow:
      break;
  }
  return "Sending the gradients takes longer than the backward pass, so changing the bucket size will not "
         "help. Use a faster network, send less data, or reduce less often with gradient accumulation or "
         "larger batches.";
}

std::string what_is_exposed(ExposedComm::Reason reason, const JobSettings& job) {
  using enum ExposedComm::Reason;
  switch (reason) {
    case one_unit:
    case shards_not_overlapped:
    case shards_too_slow:
      return fmt::format("{}'s parameter all-gathers and gradient reductions", sharding_name(job));
    case activations:
      return "the exchange of activations for tensor or context parallelism";
    case experts:
      return "the all-to-alls of expert parallelism";
    case between_stages:
      return "sends and receives between pipeline stages";
    case other_collectives:
      return "collectives other than gradient reductions";
    default:
      return "gradient reductions";
  }
}

std::vector<std::string> evidence_of(const ExposedComm& exposed) {
  if (exposed.reason <= ExposedComm::Reason::last_bucket) return evidence_of(exposed.exposure);
  std::vector<std::string> evidence;
  for (const Traffic& each : exposed.traffic) {
    if (!each.exposed || !is_worth_telling(*each.exposed, exposed.exposure.step)) continue;
    evidence.push_back(
        fmt::format("Communication for {}: {} per step{}, with a transfer time of {}. {} does not overlap "
                    "compute, including waiting.",
                    name_of(each.purpose), counted(std::max(1LL, std::llround(each.count)), "collective"),
                    each.bytes ? ", totalling " + bytes_text(*each.bytes) : "", duration_text(*each.transfer),
                    duration_text(*each.exposed)));
  }
  constexpr auto kReasons =
      names("", "mostly waiting for another rank", "because no compute runs at the same time",
            "because they take longer than the compute that they overlap");
  for (const UnitTraffic& each : exposed.worst_units) {
    if (!each.reason || each.reason == ExposureReason::hidden) continue;
    evidence.push_back(fmt::format("The {} of {} hold up compute for {} per step, {}.",
                                   each.purpose == Purpose::parameters ? "all-gathers" : "reductions",
                                   each.unit, duration_text(*each.exposed),
                                   kReasons[static_cast<std::size_t>(*each.reason)]));
  }
  return evidence;
}

const char* effect_text(SuspectVariable::Effect effect) {
  using enum SuspectVariable::Effect;
  switch (effect) {
    case launches_block:
      return "makes every kernel launch block until the kernel ends, so communication cannot overlap compute";
    case one_hardware_queue:
      return "puts all streams into one hardware queue, where a waiting collective holds up compute";
    case host_waits:
      return "makes the CPU block on collectives";
    case timed_events:
      return "adds timed CUDA events, which can serialise streams";
    case checks_each_collective:
      return "adds blocking consistency checks to every collective";
    case no_peer_transfers:
      return "stops NCCL from using NVLink and direct PCIe transfers";
    case no_shared_memory:
      return "stops NCCL from using shared memory";
    case no_rdma:
      return "stops NCCL from using InfiniBand and RoCE";
    case only_sockets:
      break;
  }
  return "restricts NCCL to TCP sockets";
}

}  // namespace

Wording word_details(const NoCommunication& /*none*/, const Subject& /*subject*/) {
  return {
      "The run has several ranks, but ampscope recognised no communication in it. Its communication kernels "
      "may be counted as compute.",
      "Look for them under Top kernels, and pass their names with --comm-kernel REGEX."};
}

Wording word_details(const RepeatedReduction& repeated, const Subject& subject) {
  const JobSettings& job = subject.job;
  const char* sentence =
      job.sharding >= Sharding::zero2
          ? "ZeRO stages 2 and 3 always do this. If the unsharded gradients fit in memory, use stage 1"
      : job.sharding ? "If the unsharded gradients fit in memory, reduce them only in the last micro-batch"
                     : "Turn off gradient synchronisation for the forward and backward passes of every "
                       "micro-batch except the last";
  return {fmt::format("Gradients are reduced {} times per step, once for each micro-batch, although once per "
                      "step is enough.",
                      repeated.exposure.rounds),
          with_code(sentence, reduce_once_code(job)), evidence_of(repeated.exposure)};
}

Wording word_details(const SingleBucket& single, const Subject& subject) {
  Wording wording{fmt::format("The gradients are sent in one bucket{}, so their allreduce cannot start until "
                              "the backward pass has ended.",
                              single.bytes ? " of " + bytes_text(*single.bytes) : ""),
                  "Use about four smaller buckets.", evidence_of(single.exposure)};
  if (single.bytes) {
    const std::int64_t size = round_size(*single.bytes / 4);
    wording.advice =
        with_code("Use buckets of about " + bytes_text(size), bucket_size_code(subject.job, size));
  }
  if (const Code code = overlap_code(subject.job))
    wording.advice += ' ' + with_code("For them to overlap the backward pass, also set", code);
  return wording;
}

Wording word_details(const SmallBuckets& small, const Subject& subject) {
  const Exposure& exposure = small.exposure;
  const Code code = exposure.gradient_bytes
                        ? bucket_size_code(subject.job, round_size(*exposure.gradient_bytes /
                                                                   exposure.rounds / SmallBuckets::kAdvised))
                        : std::nullopt;
  return {fmt::format("The gradients are sent in {} small reductions per step. Even the fastest takes {}, so "
                      "most of the time is latency.",
                      exposure.reductions, duration_text(exposure.fastest_transfer)),
          with_code(fmt::format("Combine them into about {} buckets", SmallBuckets::kAdvised), code),
          evidence_of(exposure)};
}

Wording word_details(const ExposedComm& exposed, const Subject& subject) {
  return {
      fmt::format(
          "{} of each step is spent on communication that does not overlap compute, {}. Most of it is {}.",
          percent_text(share(*subject.finding.cost, exposed.exposure.step)),
          exposed.exposure.wait && !exposed.lacks_ranks ? "not counting waiting for slower ranks"
                                                        : "including any waiting for slower ranks",
          what_is_exposed(exposed.reason, subject.job)),
      advice_for(exposed.reason, subject.job) +
          (exposed.lacks_ranks ? " Pass the traces of all ranks to rule out a straggler." : ""),
      evidence_of(exposed)};
}

Wording word_details(const Fp32Gradients& wide, const Subject& subject) {
  return {
      "Gradients are sent in fp32, and sending them takes longer than the backward pass.",
      with_code("Send them in bf16, which halves the traffic but rounds them, so the results change slightly",
                narrow_gradients_code(subject.job)),
      evidence_of(wide.exposure)};
}

Wording word_details(const SlowNetwork& slow, const Subject& /*subject*/) {
  return {fmt::format("The network is slow: collectives reach only {} of the bandwidth that the --baseline "
                      "benchmark got at the same message sizes, not counting waiting for other ranks.",
                      percent_text(slow.share_of_baseline)),
          "Check that NCCL picks the same transport and algorithm in the job and in the benchmark "
          "(NCCL_DEBUG=INFO), and look for other traffic on the network.",
          evidence_of(slow.exposure)};
}

Wording word_details(const SuspectVariable& suspect, const Subject& /*subject*/) {
  return {fmt::format("{}={} {}.", suspect.name, suspect.value, effect_text(suspect.effect)),
          "Unless the job needs this variable, unset it, and measure the difference with `ampscope compare`.",
          {fmt::format("Communication that does not overlap compute takes {} per step.",
                       duration_text(suspect.exposed))}};
}

}  // namespace ampscope::reports
