// One function for each kind of a finding's details, in one file for each topic. Call word() instead.
#pragma once

#include "reports/wording/findings.hpp"

namespace ampscope::reports {

struct Subject {
  const Finding& finding;
  const JobSettings& job;
};

// hangs.cpp
Wording word_details(const RanksNeverCame& hang, const Subject& subject);
Wording word_details(const RanksInOtherCollectives& hang, const Subject& subject);
Wording word_details(const CollectiveNeverEnds& hang, const Subject& subject);
Wording word_details(const HostsStopped& hang, const Subject& subject);
Wording word_details(const GpusNeverFinished& hang, const Subject& subject);
Wording word_details(const RanksStandStill& hang, const Subject& subject);
Wording word_details(const SizeMismatch& mismatch, const Subject& subject);

// failures.cpp
inline constexpr const char* kAdviceOnUnevenInputs =
    "Give every rank the same number of batches, or let those that finish early wait for the others.";
Wording word_details(const JobEnd& end, const Subject& subject);
Wording word_details(const Restarts& restarts, const Subject& subject);

// learning.cpp
Wording word_details(const LossSpikes& spikes, const Subject& subject);
Wording word_details(const LostUpdates& lost, const Subject& subject);

// correctness.cpp
Wording word_details(const ReplicasDiffer& difference, const Subject& subject);
Wording word_details(const RepeatedData& repeats, const Subject& subject);
Wording word_details(const IdleWeights& idle, const Subject& subject);
Wording word_details(const GradientsKept& kept, const Subject& subject);
Wording word_details(const ZeroRate& zero, const Subject& subject);
Wording word_details(const LostState& lost, const Subject& subject);

// late_ranks.cpp
Wording word_details(const Straggler& late, const Subject& subject);
Wording word_details(const UnevenExperts& uneven, const Subject& subject);
Wording word_details(const UnbalancedStages& stages, const Subject& subject);
Wording word_details(const PipelineBubble& bubble, const Subject& subject);

// overlap.cpp
Wording word_details(const NoCommunication& none, const Subject& subject);
Wording word_details(const RepeatedReduction& repeated, const Subject& subject);
Wording word_details(const SingleBucket& single, const Subject& subject);
Wording word_details(const SmallBuckets& small, const Subject& subject);
Wording word_details(const ExposedComm& exposed, const Subject& subject);
Wording word_details(const Fp32Gradients& wide, const Subject& subject);
Wording word_details(const SlowNetwork& slow, const Subject& subject);
Wording word_details(const SuspectVariable& suspect, const Subject& subject);

// logged.cpp
Wording word_details(const BadResume& resume, const Subject& subject);
Wording word_details(const Recompiles& limit, const Subject& subject);
Wording word_details(const AllocatorRetries& all, const Subject& subject);
Wording word_details(const LoggedDataWait& wait, const Subject& subject);

// network.cpp
Wording word_details(const SocketFallback& fallback, const Subject& subject);
Wording word_details(const NoGpuDirect& none, const Subject& subject);
Wording word_details(const UnusedPorts& unused, const Subject& subject);
Wording word_details(const SettingsDiffer& settings, const Subject& subject);
Wording word_details(const SlowLinks& slow, const Subject& subject);
Wording word_details(const SlowGroups& slow, const Subject& subject);
Wording word_details(const FailedPairs& failed, const Subject& subject);

// idleness.cpp
inline constexpr const char* kAdviceOnSlowInput =
    "Use more DataLoader workers, prefetch more batches, or decode the data ahead of time.";
Wording word_details(const IdleDevice& idle, const Subject& subject);
Wording word_details(const OverlapSlowdown& slowdown, const Subject& subject);

// stalls.cpp
Wording word_details(const Stalls& stalls, const Subject& subject);
Wording word_details(const SlowerPace& slower, const Subject& subject);

// compute.cpp
Wording word_details(const SlowModule& module, const Subject& subject);
Wording word_details(const Fp32Matmul& wide, const Subject& subject);

// memory.cpp
Wording word_details(const MemoryGrowth& growth, const Subject& subject);

// overflows.cpp
Wording word_details(const ScaleTrouble& trouble, const Subject& subject);
Wording word_details(const IncurableOverflows& faults, const Subject& subject);

// benchmarks.cpp
Wording word_details(const FailedBenchmark& failed, const Subject& subject);

// updates.cpp
Wording word_details(const SkipDisagreement& disagreement, const Subject& subject);
Wording word_details(const PeriodicSkips& skips, const Subject& subject);
Wording word_details(const SchedulerOnSkips& schedule, const Subject& subject);
Wording word_details(const AllStepsSkipped& skipped, const Subject& subject);
Wording word_details(const OptimizerNeverRan& never, const Subject& subject);
Wording word_details(const WeightsUnchanged& unchanged, const Subject& subject);
Wording word_details(const RanksDiverged& diverged, const Subject& subject);

}  // namespace ampscope::reports
