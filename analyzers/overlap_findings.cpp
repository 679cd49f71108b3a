#include <fmt/format.h>

#include <algorithm>

#include "analyzers/step_findings.hpp"
#include "analyzers/units.hpp"

namespace ampscope {
namespace {

class OverlapDiagnosis {
 public:
  OverlapDiagnosis(const Report& report, Findings& findings)
      : report_(report),
        exposure_(*report.exposure),
        findings_(findings),
        on_gpu_(report.lanes.front().lane->device.has_value()) {}

  void run() {
    const bool explained = repeated_reduction() || single_bucket() || small_buckets();
    if (!explained) exposed_comm();
    fp32_gradients();
    slow_link();
    variables();
  }

 private:
  bool add(std::string id, Nanoseconds cost, std::string message, std::string advice) {
    if (!is_worth_telling(cost, exposure_.step)) return false;
    Finding finding{std::move(id),    severity_of(cost, exposure_.step), {}, cost, std::move(message),
                    std::move(advice)};
    finding.evidence.push_back(fmt::format(
        "Exposed comm a step: {} that backward could hide, {} of unavoidable tail, {} in other collectives, "
        "{}.",
        duration_text(exposure_.recoverable), duration_text(exposure_.tail), duration_text(exposure_.other),
        exposure_.wait ? duration_text(*exposure_.wait) + " of waiting for other ranks"
                       : "waiting for other ranks included"));
    if (exposure_.reductions > 0) {
      finding.evidence.push_back(fmt::format(
          "Gradients{} take the link for {} in {}; backward takes {}.",
          exposure_.gradient_bytes ? fmt::format(" ({})", bytes_text(*exposure_.gradient_bytes)) : "",
          duration_text(exposure_.gradient_transfer), counted(exposure_.reductions, "reduction"),
          duration_text(exposure_.backward)));
    }
    findings_.push_back(std::move(finding));
    return true;
  }

  Nanoseconds gradient_exposure() const { return exposure_.tail + exposure_.recoverable; }

  /// Below this size, latency is most of the time.
  std::int64_t small_message() const { return on_gpu_ ? 1 << 20 : 32 << 10; }

  bool repeated_reduction() {
    const int rounds = exposure_.rounds;
    return rounds > 1 && !exposure_.has_closure &&
           add("reduction_every_micro_batch", gradient_exposure() * (rounds - 1) / rounds,
               fmt::format("The same gradients are reduced {} times a step, once for each micro-batch.",
                           rounds),
               "Wrap the forward and backward pass of all but the last micro-batch in `model.no_sync()`.");
  }

  bool single_bucket() {
    if (exposure_.reductions == 0) return false;
    // One bucket for each dtype, or one large bucket and a scrap, is no better.
    const auto largest = std::ranges::max_element(exposure_.buckets, {}, &BucketTimes::bytes)->bytes;
    const bool nearly_one = largest && exposure_.gradient_bytes &&
                            share(*largest, *exposure_.gradient_bytes / exposure_.rounds) > kNearlyAll;
    if (exposure_.reductions > exposure_.rounds && !nearly_one) return false;
    if (largest && *largest / 4 < small_message()) return false;
    const std::string strategy = report_.run.config("allreduce").value_or("");
    const std::string size = largest ? fmt::format(" of about {}", bytes_text(*largest / 4)) : "";
    return add(
        "single_bucket", std::min(exposure_.backward, gradient_exposure()) * 3 / 4,
        fmt::format("Gradients go in one bucket{}, which cannot start until backward has ended.",
                    largest ? " of " + bytes_text(*largest) : ""),
        strategy == "delay" || strategy == "flat"
            ? fmt::format("Use `--allreduce ddp` with buckets{}.", size)
            : fmt::format("Use smaller buckets{} (DDP's `bucket_cap_mb`, the trainer's `--bucket-size`).",
                          size));
  }

  bool small_buckets() {
    constexpr int kFew = 8;
    if (exposure_.reductions <= 2 * kFew * exposure_.rounds) return false;
    // Equal sizes cannot tell latency from rate, so the size itself must be small for any such link.

    const bool are_small = exposure_.gradient_bytes
                               ? *exposure_.gradient_bytes / exposure_.reductions < small_message()
                               : exposure_.fastest_transfer < 200'000;
    const Nanoseconds latency =
        std::min(exposure_.gradient_transfer,
                 exposure_.fastest_transfer * (exposure_.reductions - kFew * exposure_.rounds));
    return are_small && add("small_buckets", std::min(gradient_exposure(), latency),
                            fmt::format("Gradients go in {} reductions a step, and even the fastest take {} "
                                        "each: latency dominates.",
                                        exposure_.reductions, duration_text(exposure_.fastest_transfer)),
                            fmt::format("Gather them into about {} buckets (DDP's `bucket_cap_mb`, the "
                                        "trainer's `--bucket-size`).",
                                        kFew));
  }

  void exposed_comm() {
    const Nanoseconds cost = exposure_.without_wait();
    if (cost < exposure_.step / 10) return;
    const auto& run = report_.run;
    const bool all_ranks = exposure_.wait && !run.notes.by_id().contains("ranks_missing");
    std::string advice =
        "A faster link, less data, or more work for each reduction (accumulation, larger batches) shortens "
        "it; bucket size does not.";
    if (report_.pipeline && report_.pipeline->bubble_share && exposure_.other > gradient_exposure()) {
      advice =
          "Most is in messages between stages. Cut the model where activations are small, use fewer and "
          "larger "
          "chunks, or put neighbouring stages on a faster link. On CPUs, leave Gloo a free core.";
    } else if (exposure_.other > gradient_exposure()) {
      advice =
          "Most is in collectives that are not known to reduce gradients. Launch them with `async_op=True` "
          "before their result is needed, or make them fewer.";
    } else if (exposure_.recoverable > exposure_.tail) {
      advice =
          "Buckets start late or compute waits for them. Check the bucket timeline (`--full`) for a bucket "
          "that is launched long after backward began.";
    } else if (exposure_.gradient_transfer < exposure_.backward) {
      advice = "Most is the last bucket, which nothing is left to hide. Smaller buckets shorten it.";
    }
    if (!all_ranks) advice += " Give the traces of all ranks to rule out a late one.";
    add("exposed_comm", cost,
        fmt::format("Communication with no compute beside it takes {} of a step{}.",
                    percent_text(share(cost, exposure_.step)),
                    all_ranks ? " even on the last rank to arrive, so it is the network's time"
                              : ", waiting for other ranks included"),
        advice);
  }

  void fp32_gradients() {
    if (exposure_.gradient_dtype != "fp32" || exposure_.gradient_transfer < exposure_.backward ||
        !exposure_.wait)
      return;
    // Halving a message saves nothing of its latency.
    const bool rate_bound =
        exposure_.gradient_bytes.value_or(0) / exposure_.reductions >= (on_gpu_ ? 1 << 20 : 64 << 10);
    if (!rate_bound) return;
    add("fp32_gradients", std::min(gradient_exposure(), exposure_.gradient_transfer / 2),
        "Gradients are sent in fp32, and the link needs longer for them than backward takes.",
        // A build of PyTorch without NCCL refuses the bf16 hook.
        fmt::format(
            "Send them in 16 bits: `model.register_comm_hook(None, default_hooks.{}_compress_hook)`, or the "
            "trainer's `--comm-dtype bf16`.",
            on_gpu_ ? "bf16" : "fp16"));
  }

  void slow_link() {
    double time = 0;
    double baseline_time = 0;
    for (const BandwidthRow& row : report_.bandwidth) {
      if (!row.baseline_busbw || row.lower_bound) continue;
      time += static_cast<double>(row.total_transfer);
      baseline_time += static_cast<double>(row.total_transfer) * row.combined_busbw.value_or(*row.busbw) /
                       *row.baseline_busbw;
    }
    const double reached = share(baseline_time, time);
    if (time == 0 || reached > 0.7) return;
    add("slow_network", std::llround(static_cast<double>(exposure_.without_wait()) * (1 - reached)),
        fmt::format(
            "Collectives reach {} of the baseline's bandwidth at their sizes, with all waiting taken out.",
            percent_text(reached)),
        "Compare NCCL's transport and algorithm in both runs (NCCL_DEBUG=INFO), and look for other traffic "
        "on the link.");
  }

  void variables() {
    struct Suspect {
      const char* name;
      const char* value;
      const char* effect;
    };
    static constexpr Suspect kSuspects[] = {
        {"CUDA_LAUNCH_BLOCKING", "1", "makes every launch wait for its kernel, so nothing overlaps"},
        {"CUDA_DEVICE_MAX_CONNECTIONS", "1",
         "puts all streams into one hardware queue, where a waiting collective holds up compute"},
        {"TORCH_NCCL_BLOCKING_WAIT", "1", "makes the host wait for collectives"},
        {"NCCL_BLOCKING_WAIT", "1", "makes the host wait for collectives"},
        {"TORCH_NCCL_ENABLE_TIMING", "1", "adds timed CUDA events, which can serialise streams"},
        {"TORCH_DISTRIBUTED_DEBUG", "DETAIL", "checks each collective with further blocking ones"},
        {"NCCL_P2P_DISABLE", "1", "keeps NCCL off NVLink and direct PCIe transfers"},
        {"NCCL_SHM_DISABLE", "1", "keeps NCCL off shared memory"},
        {"NCCL_IB_DISABLE", "1", "keeps NCCL off InfiniBand and RoCE"},
        {"NCCL_NET", "Socket", "keeps NCCL on TCP sockets"}};
    if (!is_worth_telling(exposure_.without_wait() / 2, exposure_.step)) return;
    for (const Suspect& suspect : kSuspects) {
      const bool applies = on_gpu_ || std::string_view(suspect.name) == "TORCH_DISTRIBUTED_DEBUG";
      if (!applies || report_.run.variable(suspect.name) != suspect.value) continue;
      findings_.push_back(
          {.id = "environment",
           .severity = severity_of(exposure_.without_wait(), exposure_.step),
           .message = fmt::format("{}={} {}.", suspect.name, suspect.value, suspect.effect),
           .advice = "Unless the job needs it, unset it and compare the two runs.",
           .evidence = {fmt::format("Exposed comm is {} a step.", duration_text(exposure_.without_wait()))}});
    }
  }

  const Report& report_;
  const Exposure& exposure_;
  Findings& findings_;
  bool on_gpu_;
};

}  // namespace

void add_overlap_findings(const Report& report, Findings& findings) {
  // A benchmark of the link has nothing to hide its traffic behind.
  if (report.exposure && report.summary.split->compute.mean > 0) OverlapDiagnosis(report, findings).run();
}

}  // namespace ampscope
