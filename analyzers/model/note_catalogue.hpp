// Every id that `data_quality` can hold, but for those that a job makes up in its own `note` marks.
// docs/reference/data-quality.md is tested against this list, and this list against the sources.
#pragma once

#include <string_view>

#include "tracer/records/names.hpp"

namespace ampscope {

enum class NoteKind {
  damage,  ///< The input is not as it was written, so any figure may be wrong.
  loss,    ///< Something is missing from the figures.
  repair,  ///< The input was at fault, and the figures are as if it had not been.
  guess,   ///< A figure rests on something that the input does not say.
};
template <>
inline constexpr auto kNames<NoteKind> = names("damage", "loss", "repair", "guess");

struct NoteEntry {
  std::string_view id;
  NoteKind kind;
  /// Follows the count. It is also the message of a note that the analysis makes; a reader words its own.
  std::string_view meaning;
};

// clang-format off
inline constexpr NoteEntry kNoteCatalogue[] = {
    // While recording.
    {"capture_window_missed", NoteKind::loss, "processes never reached --steps or --capture-range"},
    {"detail_dropped", NoteKind::loss, "stretches of detail were not recorded, or were removed, to stay within --max-size"},
    {"summaries_dropped", NoteKind::loss, "stretches of old steps were removed, because the summaries alone passed --max-size"},
    {"nesting_too_deep", NoteKind::loss, "threads nested ranges more than 10,000 deep, and the deeper ones were dropped"},
    {"nvtx_unavailable", NoteKind::loss, "processes have no steps or ranges, because another profiler was receiving their NVTX annotations"},
    {"recording_stopped", NoteKind::loss, "processes stopped recording before they ended, as on a full disk"},
    {"cupti_lent", NoteKind::loss, "times the job's own profiler had CUPTI, so the steps that it traced have no kernels here"},
    {"cupti_displaced", NoteKind::loss, "processes lack their later kernels, because another profiler took over CUPTI"},
    {"cupti_unavailable", NoteKind::loss, "processes have no kernels: libcupti is missing, is held by another tool, or refused"},
    {"gpu_buffers_exhausted", NoteKind::loss, "processes stopped recording kernels because CUPTI's buffers reached their limit"},
    {"gpu_clock_stepped", NoteKind::guess, "changes of the system clock happened while CUPTI was using it, so kernels in those seconds may have wrong times"},
    {"gpu_records_dropped", NoteKind::loss, "records were lost by CUPTI for lack of buffers"},
    {"gpu_records_incomplete", NoteKind::loss, "records have no times, such as a kernel that was still running at exit"},
    {"gpu_records_unflushed", NoteKind::loss, "processes are running or were killed, and lack their last kernels"},
    {"nccl_events_unplaced", NoteKind::loss, "events of NCCL's plugin have no recorded launch"},
    {"nccl_in_graphs", NoteKind::loss, "processes captured collectives into CUDA graphs, whose replays have no sizes"},
    // In the Python hook.
    {"collectives_not_awaited", NoteKind::loss, "sends or receives were never waited for, and are left open"},
    {"collectives_not_seen", NoteKind::loss, "processes ran collectives that the hook cannot see"},
    {"memory_not_traced", NoteKind::loss, "processes have no split of their GPU memory; the message says why"},
    {"flops_not_counted", NoteKind::loss, "processes have no count of FLOPs; the message says why"},
    {"forward_not_seen", NoteKind::loss, "processes ran a forward pass outside any module"},
    {"gradients_discarded", NoteKind::guess, "times, gradients were cleared before any optimizer had used them. Unless every step does this, the outcome of such a step is unknown"},
    {"graph_replays", NoteKind::loss, "processes replay CUDA graphs whose phases, loss or update are not known"},
    {"batch_not_saved", NoteKind::loss, "bad batches could not be written to the folder of --save-bad-batch"},
    {"hook_failed", NoteKind::loss, "parts of the Python hook failed; the message gives the error"},
    {"optimizer_never_ran", NoteKind::loss, "processes ran backward passes but never called their optimizer's step()"},
    {"scaler_unknown", NoteKind::loss, "steps ran under a loss scaler that the hook does not know, so their outcome is unknown"},
    {"step_end_guessed", NoteKind::guess, "steps have a guessed end, because an optimizer runs in only some of them"},
    {"steps_not_seen", NoteKind::loss, "processes ran backward passes with no optimizer at all"},
    {"target_missing", NoteKind::loss, "functions that the hook follows are not in this release of PyTorch or the framework; the message names them"},
    {"tensors_not_measured", NoteKind::loss, "processes have tensors that --locate-overflow or --fingerprint could not read"},
    {"values_not_read", NoteKind::loss, "processes have a scale or a loss that could not be read from the device"},
    // In reading a spool or a database.
    {"database_damaged", NoteKind::damage, "parts of a database differ from what was written"},
    {"spool_damaged", NoteKind::damage, "places in a spool could not be read, or differ from what was written"},
    {"malformed_annotations", NoteKind::loss, "annotations lack a field that they need, and are kept as plain ranges and marks"},
    {"text_truncated", NoteKind::loss, "names were cut at 64 KiB"},
    {"too_many_open_ranges", NoteKind::loss, "ranges were left out because over a million were open"},
    {"unknown_spool_records", NoteKind::loss, "records were written by a newer version of ampscope"},
    {"unpaired_range_ends", NoteKind::loss, "ranges ended that the spool has no start for"},
    // In reading other tools' files.
    {"damaged_events", NoteKind::damage, "events are cut off or are not valid JSON"},
    {"damaged_log_lines", NoteKind::damage, "lines of a training log are cut off or garbled"},
    {"damaged_rows", NoteKind::damage, "rows of nccl-tests are cut off or garbled"},
    {"truncated_files", NoteKind::damage, "files end early, and what comes before the cut is used"},
    {"duplicate_inputs", NoteKind::repair, "inputs were given twice, or are copies of another, and count once"},
    {"gloo_groups_guessed", NoteKind::guess, "Gloo collectives name no group in a trace, and were given the one whose description fits"},
    {"gradients_dropped", NoteKind::loss, "gradients of a trace, past the first 50,000, are left out of predictions"},
    {"graphs_traced_whole", NoteKind::loss, "CUDA graphs count as one compute kernel each"},
    {"kernels_without_name", NoteKind::guess, "kernels have no name in the file, and count as compute"},
    {"archive_members_left_out", NoteKind::loss, "members of an archive are links, which are not followed. Pack the files themselves, as with `tar -h --hard-dereference`"},
    {"log_counters_ignored", NoteKind::repair, "step numbers or skip counts in a log cannot be true, and are ignored"},
    {"log_events_left_out", NoteKind::loss, "errors and warnings from the middle of a log are left out, because it has over 20,000"},
    {"log_lines_cut", NoteKind::loss, "lines of a log are over 1 MiB long, and only their start and their end are read"},
    {"log_lines_merged", NoteKind::guess, "step lines of a very long log are merged with their neighbours, which keeps the mean time and the highest loss"},
    {"nccl_lines_left_out", NoteKind::loss, "lines of NCCL's log are left out, because it has over a million different ones"},
    {"log_steps_unnumbered", NoteKind::guess, "lines of a log do not say their step, as the Hugging Face Trainer's or those of whole epochs, so each counts as one"},
    {"operation_from_file_name", NoteKind::guess, "runs of nccl-tests have their operation taken from the file name"},
    {"operation_inferred", NoteKind::guess, "runs of nccl-tests have their operation inferred from their columns"},
    {"profiler_cycles_joined", NoteKind::loss, "traces are later cycles of a rank's profiler, and the steps between them were not recorded"},
    {"profiler_cycles_moved", NoteKind::guess, "later cycles of a profiler have the times of an earlier one, and are placed some hours after it"},
    {"quiet_log", NoteKind::loss, "logs show no overflow and no step"},
    {"ranges_without_start", NoteKind::loss, "ranges began before the capture did"},
    {"ranks_unknown", NoteKind::loss, "runs of nccl-tests do not list their devices, so their bus bandwidth is unknown"},
    {"repaired_events", NoteKind::repair, "events had raw quotes or stray bytes in their name"},
    {"repeated_log_lines", NoteKind::repair, "overflow lines repeat what another rank printed, and count once"},
    {"time_from_bandwidth", NoteKind::guess, "results of nccl-tests give the CPU's time, so their transfer comes from the rounded algbw"},
    {"unsupported_events", NoteKind::loss, "events are begin and end pairs, or the old autograd profiler's CUDA timings"},
    // In reducing one process.
    {"collectives_launched_elsewhere", NoteKind::guess, "kernels were launched by another thread than their call's, as on a non-blocking communicator, and are paired with it by order"},
    {"collectives_paired_by_order", NoteKind::guess, "collectives were launched together on several communicators, and are paired with their kernels by order"},
    {"collectives_without_kernel", NoteKind::loss, "collectives have no kernel in the trace, and so no duration: their group has one rank, or the kernel ran outside the capture or never ended"},
    {"host_times_only", NoteKind::guess, "steps on a GPU have only the host's times, which may run ahead of it, so stalls are not judged there. The Python hook, or the mark `timing`, gives the GPU's"},
    {"impossible_durations", NoteKind::loss, "events have an impossible duration, and are left out of every figure"},
    {"last_step_cut_short", NoteKind::loss, "last steps were cut short when the profiler stopped; statistics leave them out"},
    {"no_gpu_activity", NoteKind::loss, "processes used a GPU, but the trace holds no kernel, so their overlap is unknown. Record with CUPTI on, `nsys -t cuda,nvtx` or ProfilerActivity.CUDA"},
    {"outcomes_inferred", NoteKind::guess, "step outcomes are inferred from whether the optimizer ran. The trace holds no loss scale; `ampscope record` keeps it"},
    {"outcomes_unknown", NoteKind::loss, "steps may or may not have been applied: a fused optimizer runs either way, or the update is not in the trace. `ampscope record` reads found_inf itself"},
    {"step_range_unmatched", NoteKind::loss, "processes have no range whose name matches --step-range"},
    {"input_guessed", NoteKind::guess, "processes mark no data loading, so the time before each step's first copies to the GPU counts as that. Put an NVTX range named `data loading` around it"},
    {"steps_from_updates", NoteKind::guess, "steps are not marked in the trace, so each ends with an optimizer's update, and step 0 begins with the trace. Name other ranges with --step-range"},
    {"steps_left_out", NoteKind::loss, "steps, counted on each rank, lie outside --steps or --last, and no figure covers them"},
    {"steps_renumbered", NoteKind::repair, "step numbers repeat or fall, so the steps are counted from 0"},
    {"window_not_applied", NoteKind::guess, "inputs have no numbered steps, so they are read whole in spite of --steps or --last"},
    {"work_without_launch", NoteKind::guess, "kernels or copies have no launch record. They count in their device's times; their step is inferred from the launches around them"},
    // Across ranks.
    {"collectives_matched_by_time", NoteKind::guess, "collectives have no sequence number, so they are matched across ranks by operation, size and end time"},
    {"collectives_unmatched", NoteKind::loss, "collectives have no counterpart on another rank, so their wait is unknown and their bandwidth is a lower bound"},
    {"earlier_runs_left_out", NoteKind::loss, "processes were followed by another with the same rank; times and findings are of the last process of each rank"},
    {"group_size_assumed", NoteKind::guess, "collectives do not give their group's size, so it is assumed to be the number of ranks that ran them together"},
    {"log_lines_superseded", NoteKind::loss, "log lines are for steps that ran again after a restart; the run time counts only the repeat"},
    {"logs_left_out", NoteKind::loss, "logs cover the same steps as another log, and their steps are not used. Give separate runs to `ampscope compare`"},
    {"log_steps_averaged", NoteKind::guess, "steps share a log line, and each gets its mean time. Which of them were slow or skipped is not known"},
    {"log_steps_left_out", NoteKind::loss, "steps of a log are left out of the run time: of over a million steps an even sample counts, and of a line that covers over 10,000 only the logged step"},
    {"other_processes", NoteKind::loss, "processes, such as launchers and data loaders, do not train and are not ranks"},
    {"rank_claimed_twice", NoteKind::repair, "processes claim the same rank, so they are numbered in order"},
    {"rank_from_file_name", NoteKind::guess, "traces do not hold their rank, so it is taken from the file name"},
    {"rank_from_order", NoteKind::guess, "processes do not say their rank, so they are numbered by file name, device and process id"},
    {"ranks_missing", NoteKind::loss, "ranks are not among the inputs, so waiting for them counts as transfer time, and bandwidth is a lower bound"},
    // In measuring.
    {"backward_assumed", NoteKind::guess, "steps do not mark their backward pass, so it is assumed to be two thirds of compute when estimating how much gradient traffic it could overlap"},
    {"baseline_of_other_size", NoteKind::guess, "bandwidth rows are compared with a baseline of another number of ranks, by bus bandwidth"},
    {"collectives_sharing_a_kernel", NoteKind::loss, "collectives share a kernel with others. Each has the whole kernel's time, so its own bandwidth is a lower bound; the combined rate is exact"},
    {"collectives_without_size", NoteKind::loss, "collectives have no message size, and so no bandwidth. Use `ampscope record`, torch.profiler with record_shapes=True, or `nsys export --include-blobs=true`"},
    {"medians_approximate", NoteKind::guess, "bandwidth rows have over 10,000 collectives, so their medians are within 0.05% and not exact"},
    {"no_communication", NoteKind::loss, "ranks of a distributed run show no communication. Name its kernels with --comm-kernel REGEX"},
    {"no_steps", NoteKind::loss, "processes have no finished step that ampscope recognises. Name the ranges that are steps with --step-range REGEX"},
    {"pipeline_inferred", NoteKind::guess, "pipelines do not give their number of stages or micro-batches, so those are counted from their sends and receives"},
    {"purposes_guessed", NoteKind::guess, "kinds of communication are not labelled in the input, so what they are for is guessed from the pattern of collectives"},
    {"outside_baseline", NoteKind::loss, "bandwidth rows have an operation or size that the baseline does not cover"},
};
// clang-format on

}  // namespace ampscope
