#include <algorithm>

#include "analyzers/diagnosis/diagnoses.hpp"
#include "analyzers/diagnosis/gains.hpp"
#include "analyzers/model/thresholds.hpp"

namespace ampscope {
namespace {

class OverlapDiagnosis {
 public:
  explicit OverlapDiagnosis(const Figures& figures) : figures_(figures), exposure_(*figures.exposure) {}

  Findings run() && {
    const bool explained =
        repeated_reduction() || (figures_.has_buckets() && (single_bucket() || small_buckets()));
    exposed_comm(explained ? 0 : gradient_exposure());
    if (!is_sharded()) fp32_gradients();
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

  bool is_sharded() const { return !figures_.has_buckets() || figures_.layout.size_of(GroupRole::sharded); }

  std::int64_t small_message() const { return thresholds::kSmallMessage.on(figures_.run.job.on_gpu); }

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
                               : exposure_.fastest_transfer < thresholds::kSmallMessageTime;
    const Nanoseconds latency =
        std::min(exposure_.gradient_transfer,
                 exposure_.fastest_transfer * (exposure_.reductions - kFew * exposure_.rounds));
    return are_small && add(FindingId::small_buckets, std::min(gradient_exposure(), latency),
                            SmallBuckets{exposure_}, gain_of_other_buckets());
  }

  ExposedComm::Reason reason_for_shards() const {
    using enum ExposedComm::Reason;
    if (!figures_.run.job.on_gpu) return shards_not_overlapped;
    // Each of several models has a root.
    const std::vector<UnitTraffic>& units = figures_.communication.by_unit;
    const bool only_roots = !units.empty() && std::ranges::all_of(units, [](const UnitTraffic& each) {
      return each.unit == "(root)";
    });
    if (figures_.run.job.fsdp_units == 1 || only_roots) return one_unit;
    const SplitStatistics& split = *figures_.summary.split;
    return split.overlapped.mean < exposure_.without_wait() / 4 ? shards_not_overlapped : shards_too_slow;
  }

  /// By the purpose that is exposed the most. `gradients` is their part, if no other finding explains it.
  ExposedComm::Reason reason_for_exposure(Nanoseconds gradients) const {
    using enum ExposedComm::Reason;
    TimeBy<Purpose> times = exposure_.other_by_purpose;
    // Gathers and reductions are two halves of sharding, and have one cure.
    times[is_sharded() ? Purpose::parameters : Purpose::gradients] += gradients;
    switch (static_cast<Purpose>(std::ranges::max_element(times.times) - times.times.begin())) {
      case Purpose::parameters:
        return reason_for_shards();
      case Purpose::activations:
        return activations;
      case Purpose::experts:
        return experts;
      case Purpose::pipeline:
        return figures_.layout.size_of(GroupRole::pipeline) ? between_stages : other_collectives;
      case Purpose::other:
        return other_collectives;
      case Purpose::gradients:
        break;
    }
    if (exposure_.recoverable > exposure_.tail) return buckets_start_late;
    return exposure_.gradient_transfer < exposure_.backward ? last_bucket : link_too_slow;
  }

  void exposed_comm(Nanoseconds gradients) {
    constexpr std::size_t kMostUnits = 4;
    const Nanoseconds cost = exposure_.other + gradients;
    if (share(cost, exposure_.step) < thresholds::kLargeShare) return;
    ExposedComm details{exposure_, reason_for_exposure(gradients),
                        figures_.run.traced_ranks().size() < 2 || figures_.run.notes.has("ranks_missing"),
                        figures_.communication.by_purpose, figures_.communication.by_unit};
    std::ranges::stable_sort(details.worst_units, std::greater(), &Traffic::exposed);
    details.worst_units.resize(std::min(kMostUnits, details.worst_units.size()));
    const bool buckets_may_help = details.reason <= ExposedComm::Reason::last_bucket;
    add(FindingId::exposed_comm, cost, std::move(details),
        buckets_may_help ? gain_of_best_buckets() : std::nullopt);
  }

  void fp32_gradients() {
    if (exposure_.gradient_dtype != "fp32" || exposure_.gradient_transfer < exposure_.backward ||
        !exposure_.wait)
      return;
    // Halving a message saves nothing of its latency.
    const bool rate_bound = exposure_.gradient_bytes.value_or(0) / exposure_.reductions >=
                            thresholds::kRateBoundMessage.on(figures_.run.job.on_gpu);
    if (!rate_bound) return;
    add(FindingId::fp32_gradients, std::min(gradient_exposure(), exposure_.gradient_transfer / 2),
        Fp32Gradients{exposure_}, predicted_gain(figures_, {.comm_dtype = "bf16"}));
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
    if (time == 0 || reached > thresholds::kSlowNetwork) return;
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
      const bool applies = figures_.run.job.on_gpu || suspect.effect == checks_each_collective;
      // Megatron needs one queue, to start the collectives of activations before the kernels beside them.
      if (suspect.effect == one_hardware_queue &&
          figures_.communication.find(Purpose::activations) != nullptr)
        continue;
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
