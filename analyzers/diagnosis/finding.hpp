// A finding as data. reports/wording makes its sentences.
#pragma once

#include <optional>
#include <variant>
#include <vector>

#include "analyzers/base/statistics.hpp"
#include "analyzers/correctness/correctness.hpp"
#include "analyzers/diagnosis/catalogue.hpp"
#include "analyzers/diagnosis/details/across_ranks.hpp"
#include "analyzers/diagnosis/details/benchmarks.hpp"
#include "analyzers/diagnosis/details/logged.hpp"
#include "analyzers/diagnosis/details/network.hpp"
#include "analyzers/diagnosis/details/numerics.hpp"
#include "analyzers/diagnosis/details/over_run.hpp"
#include "analyzers/diagnosis/details/stopped.hpp"
#include "analyzers/diagnosis/details/within_step.hpp"
#include "analyzers/machine/trouble.hpp"
#include "analyzers/measure/code_times.hpp"
#include "analyzers/model/thresholds.hpp"

namespace ampscope {

struct NoCommunication {};

using FindingDetails =
    std::variant<NoCommunication, RanksNeverCame, RanksInOtherCollectives, CollectiveNeverEnds, SizeMismatch,
                 Straggler, UnbalancedStages, PipelineBubble, UnevenExperts, RepeatedReduction, SingleBucket,
                 SmallBuckets, ExposedComm, Fp32Gradients, SlowNetwork, SuspectVariable, IdleDevice,
                 OverlapSlowdown, ScaleTrouble, IncurableOverflows, SkipDisagreement, PeriodicSkips,
                 SchedulerOnSkips, AllStepsSkipped, OptimizerNeverRan, WeightsUnchanged, RanksDiverged,
                 Stalls, SlowerPace, SlowModule, MemoryGrowth, Fp32Matmul, LossSpikes, LostUpdates,
                 GpusNeverFinished, HostsStopped, RanksStandStill, JobEnd, Restarts, FailedBenchmark,
                 BadResume, Recompiles, SocketFallback, NoGpuDirect, UnusedPorts, SettingsDiffer, SlowLinks,
                 SlowGroups, FailedPairs, AllocatorRetries, LoggedDataWait, ReplicasDiffer, RepeatedData,
                 IdleWeights, GradientsKept, ZeroRate, LostState>;

/// What following a finding's advice would save, by the simulation.
struct PredictedGain {
  /// Where advice has no size of its own, the change that was replayed. `as_measured` needs no replay.
  enum class Supposes {
    the_advice,
    twice_the_chunks,
    no_resharding,
    free_transfers,
    none_of_it,
    faster_products,
    as_measured
  };
  /// What tensor cores are taken to give over fp32. Their peak is 8 to 16 times as high.
  static constexpr double kFasterProducts = 4;

  Nanoseconds time = 0;  ///< A step.
  bool worth_it = false;
  /// The best bucket size, which takes the place of the finding's own rule of thumb.
  std::optional<Change> buckets;
  BucketOrder bucket_order = BucketOrder::arrival;
  Nanoseconds run_time = 0;  ///< Over the steps after warm-up.
  Supposes supposes = Supposes::the_advice;
  std::optional<Nanoseconds> with_the_others;  ///< A step, if the other late ranks were on time too.
  std::optional<Nanoseconds>
      on_its_own;  ///< A step, if `time` is only what the other findings' savings leave.
};

struct Finding {
  FindingId id = FindingId::no_communication;
  Severity severity = entry_of(id).worst;
  std::optional<RankNumber> rank;
  std::vector<RankNumber> ranks;         ///< All that it is about, if those are more than `rank`.
  std::optional<Nanoseconds> cost;       ///< A step.
  std::optional<Nanoseconds> run_cost;   ///< Over the steps after warm-up.
  std::optional<Phase> phase;            ///< Where the time is lost or the value arose, if that is known.
  std::optional<std::int64_t> step;      ///< Where it begins, if that is known.
  std::optional<std::int64_t> job_step;  ///< The same by the job's own count, if it was resumed.
  std::optional<Cause> cause;
  std::string module;
  std::string saved_batch;  ///< The file that holds the inputs of `step`.
  std::optional<PredictedGain> gain;
  std::vector<std::string> hosts;
  std::optional<Frame> source;            ///< Where in the job's code it arose.
  std::vector<CodeLine> lines;            ///< Where its time is lost. The first is `source`.
  std::optional<FindingId> follows_from;  ///< An earlier finding has the same cause, and stands for both.
  std::optional<MachineTrouble> machine;  ///< What the machine showed. If that is the cause, so is `cause`.
  std::optional<Cause> side;              ///< What `cause` was before the machine explained it.
  bool hides_slow_link = false;           ///< One slow link among the hosts would look the same.
  FindingDetails details;
};

using Findings = std::vector<Finding>;

inline Severity severity_of(Nanoseconds cost, Nanoseconds step) {
  const bool is_large = share(cost, step) >= thresholds::kAlarmingShare;
  return is_large && cost >= thresholds::kNoticeableCost ? Severity::warning : Severity::info;
}

}  // namespace ampscope
