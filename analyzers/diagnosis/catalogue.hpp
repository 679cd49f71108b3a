// Every finding that a report can hold. --fail-on follows from this list, and docs/reference/findings.md
// is tested against it.
#pragma once

#include <array>
#include <string_view>

#include "tracer/records/names.hpp"

namespace ampscope {

enum class Severity {
  info,      ///< Worth knowing, and no alarm.
  warning,   ///< Costs time, or may harm training.
  critical,  ///< The run is not training as it should.
};
template <>
inline constexpr auto kNames<Severity> = names("info", "warning", "critical");

/// What a run must hold for a finding's absence to mean anything.
enum class Needs {
  lanes,       ///< Any compute or communication.
  steps,       ///< Steps with a split of their time.
  kernels,     ///< The same on a GPU, with the calls that launched its kernels.
  comm,        ///< Steps that communicate.
  ranks,       ///< The same, of all ranks.
  matches,     ///< Collectives that several ranks show.
  baseline,    ///< Bandwidth that --baseline covers.
  liveness,    ///< A process that says how long it lived, or what it was waiting for.
  outcomes,    ///< Whether steps were applied.
  checksums,   ///< Digests of the weights.
  batches,     ///< Digests of the batches.
  parameters,  ///< Digests of each weight, over enough steps to show that it stands still.
  resumes,     ///< The same as `losses`, or the state of a resumed job.
  few_steps,   ///< Two steady steps or more.
  many_steps,  ///< Enough of them to show a lasting change.
  modules,     ///< The hook's times of modules.
  memory,      ///< Memory, in that many steps.
  precision,   ///< Steps with matrix kernels whose names tell their type.
  losses,      ///< Enough values of the loss for one to stand out.
  weights,     ///< Samples of what updates did to the weights.
  endings,     ///< A recording, or a log that shows how its job ended.
  benchmark,   ///< The output of nccl-tests.
  log,         ///< A job's output, where its libraries print their warnings.
  compiler,    ///< The same, or a recording that marks pauses.
  nccl_log,    ///< What NCCL says of its connections.
  links,       ///< Links that were timed in pairs, or groups that do the same work.
};

/// In the order of kFindingCatalogue.
enum class FindingId {
  hang,
  collective_mismatch,
  no_communication,
  straggler,
  unbalanced_stages,
  pipeline_bubble,
  uneven_experts,
  slow_network,
  reduction_every_micro_batch,
  single_bucket,
  small_buckets,
  exposed_comm,
  fp32_gradients,
  environment,
  slow_input,
  launch_bound,
  synchronisation,
  overlap_slowdown,
  scale_collapse,
  scale_unstable,
  incurable_overflow,
  skip_disagreement,
  periodic_skips,
  scheduler_on_skips,
  never_updated,
  ranks_diverged,
  stalls,
  slowdown,
  slow_module,
  fp32_matmul,
  memory_growth,
  loss_spike,
  updates_lost,
  stalled,
  rank_failed,
  restart,
  benchmark_failed,
  bad_resume,
  recompiles,
  network_setup,
  duplicate_data,
  not_training,
  slow_link,
};

struct FindingEntry {
  FindingId id;
  std::string_view name;
  Severity worst;  ///< A mild case of it may have a lower one.
  Needs needs;
  std::string_view meaning;
};

// clang-format off
inline constexpr FindingEntry kFindingCatalogue[] = {
    {FindingId::hang, "hang", Severity::critical, Needs::liveness, "The job has stopped making progress"},
    {FindingId::collective_mismatch, "collective_mismatch", Severity::critical, Needs::matches, "Ranks called the same collective with different sizes"},
    {FindingId::no_communication, "no_communication", Severity::warning, Needs::lanes, "The run has several ranks, but no communication was recognised"},
    {FindingId::straggler, "straggler", Severity::warning, Needs::ranks, "One rank is consistently late, and the others wait for it"},
    {FindingId::unbalanced_stages, "unbalanced_stages", Severity::warning, Needs::ranks, "One stage of a pipeline has more work than the others"},
    {FindingId::pipeline_bubble, "pipeline_bubble", Severity::warning, Needs::ranks, "Stages are idle while a pipeline fills and drains"},
    {FindingId::uneven_experts, "uneven_experts", Severity::warning, Needs::ranks, "Ranks wait for whichever one's experts got the most tokens"},
    {FindingId::slow_network, "slow_network", Severity::warning, Needs::baseline, "Collectives are slower than in a benchmark"},
    {FindingId::reduction_every_micro_batch, "reduction_every_micro_batch", Severity::warning, Needs::comm, "Gradients are reduced after each micro-batch"},
    {FindingId::single_bucket, "single_bucket", Severity::warning, Needs::steps, "Gradients are sent in one bucket, after the backward pass"},
    {FindingId::small_buckets, "small_buckets", Severity::warning, Needs::comm, "Gradients are sent in many small reductions"},
    {FindingId::exposed_comm, "exposed_comm", Severity::warning, Needs::comm, "Communication does not overlap compute"},
    {FindingId::fp32_gradients, "fp32_gradients", Severity::warning, Needs::comm, "Gradients in fp32 take longer to send than to compute"},
    {FindingId::environment, "environment", Severity::warning, Needs::comm, "An environment variable slows communication"},
    {FindingId::slow_input, "slow_input", Severity::warning, Needs::steps, "Training waits for data"},
    {FindingId::launch_bound, "launch_bound", Severity::warning, Needs::kernels, "The GPU waits for the CPU to launch kernels"},
    {FindingId::synchronisation, "synchronisation", Severity::warning, Needs::kernels, "The GPU is idle after the CPU synchronises with it"},
    {FindingId::overlap_slowdown, "overlap_slowdown", Severity::warning, Needs::kernels, "Kernels run slower while communication is in flight"},
    {FindingId::scale_collapse, "scale_collapse", Severity::critical, Needs::outcomes, "Inf or NaN has stopped the model from training"},
    {FindingId::scale_unstable, "scale_unstable", Severity::warning, Needs::outcomes, "There are more overflows than dynamic loss scaling normally causes"},
    {FindingId::incurable_overflow, "incurable_overflow", Severity::critical, Needs::outcomes, "Inf or NaN comes from the model or the data, not from the loss scale"},
    {FindingId::skip_disagreement, "skip_disagreement", Severity::critical, Needs::outcomes, "Some ranks skipped a step that others applied"},
    {FindingId::periodic_skips, "periodic_skips", Severity::warning, Needs::outcomes, "Overflows come at a fixed interval"},
    {FindingId::scheduler_on_skips, "scheduler_on_skips", Severity::warning, Needs::outcomes, "The learning rate's schedule advances on skipped steps"},
    {FindingId::never_updated, "never_updated", Severity::critical, Needs::outcomes, "The weights never change"},
    {FindingId::ranks_diverged, "ranks_diverged", Severity::critical, Needs::checksums, "The ranks' weights differ"},
    {FindingId::stalls, "stalls", Severity::warning, Needs::few_steps, "Some steps are much slower than the rest"},
    {FindingId::slowdown, "slowdown", Severity::warning, Needs::many_steps, "Steps become slower, and stay slower"},
    {FindingId::slow_module, "slow_module", Severity::warning, Needs::modules, "One module takes far longer than the same module in the other blocks"},
    {FindingId::fp32_matmul, "fp32_matmul", Severity::warning, Needs::precision, "Matrix multiplications run in fp32 on a GPU that has faster dtypes"},
    {FindingId::memory_growth, "memory_growth", Severity::warning, Needs::memory, "Memory grows from step to step"},
    {FindingId::loss_spike, "loss_spike", Severity::critical, Needs::losses, "The loss jumps, diverges, or becomes Inf or NaN"},
    {FindingId::updates_lost, "updates_lost", Severity::warning, Needs::weights, "Updates are too small for the weights' dtype, and are rounded away"},
    {FindingId::stalled, "stalled", Severity::warning, Needs::endings, "A running job is making no progress, but not yet for long enough to call it a hang"},
    {FindingId::rank_failed, "rank_failed", Severity::critical, Needs::endings, "A rank raised an exception, crashed or was killed"},
    {FindingId::restart, "restart", Severity::warning, Needs::endings, "The job failed and was started again"},
    {FindingId::benchmark_failed, "benchmark_failed", Severity::critical, Needs::benchmark, "nccl-tests returned wrong data, died, or ran without any peer"},
    {FindingId::bad_resume, "bad_resume", Severity::critical, Needs::resumes, "A resume from a checkpoint did not restore all the job's state"},
    {FindingId::recompiles, "recompiles", Severity::warning, Needs::compiler, "torch.compile compiles a function again and again, or has given up on it"},
    {FindingId::network_setup, "network_setup", Severity::warning, Needs::nccl_log, "NCCL does not use the network that the hosts have, or is set up differently on some"},
    {FindingId::duplicate_data, "duplicate_data", Severity::warning, Needs::batches, "Ranks train on the same data, or every epoch has the same order"},
    {FindingId::not_training, "not_training", Severity::warning, Needs::parameters, "Weights that are meant to train do not, or not as they should"},
    {FindingId::slow_link, "slow_link", Severity::warning, Needs::links, "One host's links, or the link between two hosts, are slower than the others"},
};
// clang-format on

constexpr const FindingEntry& entry_of(FindingId id) {
  return kFindingCatalogue[static_cast<std::size_t>(id)];
}

template <>
inline constexpr auto kNames<FindingId> = [] {
  std::array<std::string_view, std::size(kFindingCatalogue)> all;
  for (std::size_t index = 0; index < all.size(); ++index) {
    // Throwing is what stops the build, in a constant expression.
    all[index] =
        kFindingCatalogue[index].id == static_cast<FindingId>(index) ? kFindingCatalogue[index].name : throw;
  }
  return all;
}();

}  // namespace ampscope
