#include <fmt/format.h>

#include "analyzers/base/statistics.hpp"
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

const char* advice_for(ExposedComm::Cause cause) {
  using enum ExposedComm::Cause;
  switch (cause) {
    case between_stages:
      return "Most is in messages between stages. Cut the model where activations are small, use fewer and "
             "larger "
             "chunks, or put neighbouring stages on a faster link. On CPUs, leave Gloo a free core.";
    case other_collectives:
      return "Most is in collectives that are not known to reduce gradients. Launch them with "
             "`async_op=True` "
             "before their result is needed, or make them fewer.";
    case buckets_start_late:
      return "Buckets start late or compute waits for them. Check the bucket timeline (`--full`) for a "
             "bucket "
             "that is launched long after backward began.";
    case last_bucket:
      return "Most is the last bucket, which nothing is left to hide. Smaller buckets shorten it.";
    case link_too_slow:
      break;
  }
  return "A faster link, less data, or more work for each reduction (accumulation, larger batches) shortens "
         "it; bucket size does not.";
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

Wording word_details(const RepeatedReduction& repeated, const Subject& /*subject*/) {
  return {fmt::format("The same gradients are reduced {} times a step, once for each micro-batch.",
                      repeated.exposure.rounds),
          "Wrap the forward and backward pass of all but the last micro-batch in `model.no_sync()`.",
          evidence_of(repeated.exposure)};
}

Wording word_details(const SingleBucket& single, const Subject& subject) {
  const std::optional<Reduction> reduction = subject.job.reduction;
  const std::string size = single.bytes ? fmt::format(" of about {}", bytes_text(*single.bytes / 4)) : "";
  return {fmt::format("Gradients go in one bucket{}, which cannot start until backward has ended.",
                      single.bytes ? " of " + bytes_text(*single.bytes) : ""),
          reduction == Reduction::delay || reduction == Reduction::flat
              ? fmt::format("Use `--allreduce ddp` with buckets{}.", size)
              : fmt::format("Use smaller buckets{} (DDP's `bucket_cap_mb`, the trainer's `--bucket-size`).",
                            size),
          evidence_of(single.exposure)};
}

Wording word_details(const SmallBuckets& small, const Subject& /*subject*/) {
  return {
      fmt::format(
          "Gradients go in {} reductions a step, and even the fastest take {} each: latency dominates.",
          small.exposure.reductions, duration_text(small.exposure.fastest_transfer)),
      fmt::format("Gather them into about {} buckets (DDP's `bucket_cap_mb`, the trainer's `--bucket-size`).",
                  SmallBuckets::kAdvised),
      evidence_of(small.exposure)};
}

Wording word_details(const ExposedComm& exposed, const Subject& subject) {
  return {fmt::format("Communication with no compute beside it takes {} of a step{}.",
                      percent_text(share(*subject.finding.cost, exposed.exposure.step)),
                      exposed.has_all_ranks ? " even on the last rank to arrive, so it is the network's time"
                                            : ", waiting for other ranks included"),
          fmt::format("{}{}", advice_for(exposed.cause),
                      exposed.has_all_ranks ? "" : " Give the traces of all ranks to rule out a late one."),
          evidence_of(exposed.exposure)};
}

Wording word_details(const Fp32Gradients& wide, const Subject& /*subject*/) {
  // A build of PyTorch without NCCL refuses the bf16 hook.
  return {
      "Gradients are sent in fp32, and the link needs longer for them than backward takes.",
      fmt::format(
          "Send them in 16 bits: `model.register_comm_hook(None, default_hooks.{}_compress_hook)`, or the "
          "trainer's `--comm-dtype bf16`.",
          wide.on_gpu ? "bf16" : "fp16"),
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
