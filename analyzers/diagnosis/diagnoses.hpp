// Each of these looks for some of the catalogue's findings. None sees or changes another's.
#pragma once

#include "analyzers/diagnosis/figures.hpp"
#include "analyzers/diagnosis/finding.hpp"

namespace ampscope {

/// A job that stands still, as `stalled` or as `hang`, with the ranks that began it.
Findings find_hang(const Figures& figures);
/// Why the job ended, and the attempts before this one. `hang` is what find_hang() gave.
Findings find_failures(const Figures& figures, Findings hang);
Findings find_size_mismatch(const Figures& figures);

/// Names the ranks that the others wait for. A rank that is late has less exposed comm than the others,
/// by exactly what it costs them, so this needs no common clock. A slow network exposes all ranks alike.
Findings find_stragglers(const Figures& figures);
/// Whether the router gives some rank's experts clearly more tokens than the mean, in the usual step.
bool has_uneven_experts(const Figures& figures);
Findings find_pipeline_losses(const Figures& figures);

/// Why communication is exposed, and what would hide it.
Findings find_poor_overlap(const Figures& figures);
/// Why devices stand idle: input, a launch-bound host, synchronisation. Also slowdown under overlap.
Findings find_idle_devices(const Figures& figures);
/// A GPU's idle time in a step, on most lanes: what one rank alone suffers is the straggler finding's to
/// tell.
Nanoseconds gpu_idle(const Figures& figures, IdleCause cause, Nanoseconds Distribution::* over_steps);

/// What holds the run up now and then, and where it has become slower for good.
Findings find_stalls(const Figures& figures);
Findings find_slowdowns(const Figures& figures);

/// A function that torch.compile keeps compiling, or has given up on, from a recording or a log.
Findings find_recompiles(const Figures& figures);

/// Modules and matrix products that take longer than they need.
Findings find_slow_compute(const Figures& figures);
Findings find_memory_growth(const Figures& figures);

/// What is wrong with the loss scale, and overflows that no scale cures.
Findings find_overflow_trouble(const Figures& figures);
/// Ranks that disagree, skips with a pattern, schedules and weights that stand still.
Findings find_update_trouble(const Figures& figures);
/// Spikes of the loss, and updates that round away.
Findings find_learning_trouble(const Figures& figures);

/// Replicas that differ, data that repeats, weights that do not train, and state that a resume lost.
Findings find_incorrect_training(const Figures& figures);

/// What a log itself states: waits for data, and allocator retries.
Findings find_logged_trouble(const Figures& figures);

/// Takes the findings in their order, with their costs and savings.
Findings with_one_for_each_cause(Findings findings, const Figures& figures);

/// What NCCL's own log shows to be amiss.
Findings find_network_setup(const Figures& figures);
/// From links that were timed in pairs, in the run or in its baseline, or else from the job's own groups.
Findings find_slow_links(const Figures& figures);
/// Takes out what a slow link or a failed pair explains, and marks what one might.
Findings with_links(Findings findings, const Figures& figures);
/// Gives late ranks, slow steps and failures the cause that their machine shows.
Findings with_machines(Findings findings, const Figures& figures);
/// Gives lost time the lines of code in which it is lost, where the input has Python stacks.
Findings with_sources(Findings findings, const Figures& figures);

/// Runs of nccl-tests that gave wrong data, died or ran alone.
std::vector<FailedBenchmark> failed_benchmarks(const Run& run);
Findings find_failed_benchmarks(const Figures& figures);

/// Silence must be earned: the large losses that these findings leave open.
std::vector<Unexplained> find_unexplained(const Figures& figures, const Findings& findings);

}  // namespace ampscope
