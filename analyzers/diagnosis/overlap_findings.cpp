#include <algorithm>

#include "analyzers/diagnosis/diagnoses.hpp"

namespace ampscope {
namespace {

class OverlapDiagnosis {
 public:
  explicit OverlapDiagnosis(const Figures& figures) : figures_(figures), exposure_(*figures.exposure) {}

  Findings run() && {
    const bool explained = repeated_reduction() || single_bucket() || small_buckets();
    if (!explained) exposed_comm();
    fp32_gradients();
    slow_link();
    variables();
    return std::move(findings_);
  }

 private:
  bool add(FindingId id, Nanoseconds cost, FindingDetails details, std::optional<PredictedGain> gain = {}) {
    if (!is_worth_telling(cost, exposure_.step)) return false;
    findings_.push_back({.id = id,
                         .severity = severity_of(cost, exposure_.step),
                         .cost = cost,
                         .gain = std::move(gain),
                         .details = std::move(details)});
    return true;
  }

  Nanoseconds gradient_exposure() const { return exposure_.tail + exposure_.recoverable; }

  /// Below this size, latency is most of the time.
  std::int64_t small_message() const { return figures_.on_gpu() ? 1 << 20 : 32 << 10; }

  std::optional<PredictedGain> gain_of_best_buckets() const {
    const std::optional<Forecast>& forecast = figures_.forecast;
    if (!forecast || !forecast->best_bucket_size) return std::nullopt;
    return PredictedGain{forecast->best_bucket_size->gain, true,
                         forecast->best_bucket_size->prediction.change,
                         forecast->predictor.workload().rule->order};
  }

  /// For a finding that blames the buckets: a gain of nothing, if sizes were tried and none is better.
  std::optional<PredictedGain> gain_of_other_buckets() const {
    const std::optional<Forecast>& forecast = figures_.forecast;
    if (!forecast || !forecast->predictor.can_advise() || forecast->by_bucket_size.empty())
      return std::nullopt;
    return gain_of_best_buckets().value_or(PredictedGain{});
  }

  bool repeated_reduction() {
    const int rounds = exposure_.rounds;
    if (rounds == 1 || exposure_.has_closure) return false;
    const std::optional<int> micro_batches = figures_.run.job.micro_batches;
    return add(FindingId::reduction_every_micro_batch, gradient_exposure() * (rounds - 1) / rounds,
               RepeatedReduction{exposure_},
               micro_batches ? predicted_gain(figures_, {.accumulate = micro_batches}) : std::nullopt);
  }

  bool single_bucket() {
    if (exposure_.reductions == 0) return false;
    // One bucket for each dtype, or one large bucket and a scrap, is no better.
    const auto largest = std::ranges::max_element(exposure_.buckets, {}, &BucketTimes::bytes)->bytes;
    const bool nearly_one = largest && exposure_.gradient_bytes &&
                            share(*largest, *exposure_.gradient_bytes / exposure_.rounds) > kNearlyAll;
    if (exposure_.reductions > exposure_.rounds && !nearly_one) return false;
    if (largest && *largest / 4 < small_message()) return false;
    return add(FindingId::single_bucket, std::min(exposure_.backward, gradient_exposure()) * 3 / 4,
               SingleBucket{exposure_, largest}, gain_of_other_buckets());
  }

  bool small_buckets() {
    constexpr int kFew = SmallBuckets::kAdvised;
    if (exposure_.reductions <= 2 * kFew * exposure_.rounds) return false;
    // Equal sizes cannot tell latency from rate, so the size itself must be small for any such link.
    const bool are_small = exposure_.gradient_bytes
                               ? *exposure_.gradient_bytes / exposure_.reductions < small_message()
                               : exposure_.fastest_transfer < 200'000;
    const Nanoseconds latency =
        std::min(exposure_.gradient_transfer,
                 exposure_.fastest_transfer * (exposure_.reductions - kFew * exposure_.rounds));
    return are_small && add(FindingId::small_buckets, std::min(gradient_exposure(), latency),
                            SmallBuckets{exposure_}, gain_of_other_buckets());
  }

  ExposedComm::Cause cause_of_exposure() const {
    using enum ExposedComm::Cause;
    if (exposure_.other > gradient_exposure())
      return figures_.pipeline && figures_.pipeline->bubble_share ? between_stages : other_collectives;
    if (exposure_.recoverable > exposure_.tail) return buckets_start_late;
    return exposure_.gradient_transfer < exposure_.backward ? last_bucket : link_too_slow;
  }

  void exposed_comm() {
    if (exposure_.without_wait() < exposure_.step / 10) return;
    const bool has_all_ranks = exposure_.wait && !figures_.run.notes.has("ranks_missing");
    add(FindingId::exposed_comm, exposure_.without_wait(),
        ExposedComm{exposure_, cause_of_exposure(), has_all_ranks}, gain_of_best_buckets());
  }

  void fp32_gradients() {
    if (exposure_.gradient_dtype != "fp32" || exposure_.gradient_transfer < exposure_.backward ||
        !exposure_.wait)
      return;
    // Halving a message saves nothing of its latency.
    const bool rate_bound = exposure_.gradient_bytes.value_or(0) / exposure_.reductions >=
                            (figures_.on_gpu() ? 1 << 20 : 64 << 10);
    if (!rate_bound) return;
    add(FindingId::fp32_gradients, std::min(gradient_exposure(), exposure_.gradient_transfer / 2),
        Fp32Gradients{exposure_, figures_.on_gpu()}, predicted_gain(figures_, {.comm_dtype = "bf16"}));
  }

  void slow_link() {
    double time = 0;
    double baseline_time = 0;
    for (const BandwidthRow& row : figures_.bandwidth) {
      if (!row.baseline_busbw || row.lower_bound) continue;
      time += static_cast<double>(row.total_transfer);
      baseline_time += static_cast<double>(row.total_transfer) * row.combined_busbw.value_or(*row.busbw) /
                       *row.baseline_busbw;
    }
    const double reached = share(baseline_time, time);
    if (time == 0 || reached > 0.7) return;
    add(FindingId::slow_network, std::llround(static_cast<double>(exposure_.without_wait()) * (1 - reached)),
        SlowNetwork{exposure_, reached});
  }

  void variables() {
    using enum SuspectVariable::Effect;
    static constexpr SuspectVariable kSuspects[] = {
        {"CUDA_LAUNCH_BLOCKING", "1", launches_block},
        {"CUDA_DEVICE_MAX_CONNECTIONS", "1", one_hardware_queue},
        {"TORCH_NCCL_BLOCKING_WAIT", "1", host_waits},
        {"NCCL_BLOCKING_WAIT", "1", host_waits},
        {"TORCH_NCCL_ENABLE_TIMING", "1", timed_events},
        {"TORCH_DISTRIBUTED_DEBUG", "DETAIL", checks_each_collective},
        {"NCCL_P2P_DISABLE", "1", no_peer_transfers},
        {"NCCL_SHM_DISABLE", "1", no_shared_memory},
        {"NCCL_IB_DISABLE", "1", no_rdma},
        {"NCCL_NET", "Socket", only_sockets}};
    if (!is_worth_telling(exposure_.without_wait() / 2, exposure_.step)) return;
    for (SuspectVariable suspect : kSuspects) {
      const bool applies = figures_.on_gpu() || suspect.effect == checks_each_collective;
      if (!applies || figures_.run.variable(suspect.name) != suspect.value) continue;
      suspect.exposed = exposure_.without_wait();
      findings_.push_back({.id = FindingId::environment,
                           .severity = severity_of(suspect.exposed, exposure_.step),
                           .details = suspect});
    }
  }

  const Figures& figures_;
  const Exposure& exposure_;
  Findings findings_;
};

}  // namespace

Findings find_poor_overlap(const Figures& figures) {
  // A benchmark of the link has nothing to hide its traffic behind.
  if (!figures.exposure || figures.summary.split->compute.mean == 0) return {};
  return OverlapDiagnosis(figures).run();
}

}  // namespace ampscope
