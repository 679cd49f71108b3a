// The table of each record: its name and its columns. Writing, reading and the schema all follow from
// this list. Names and meanings are public and never change; docs/reference/database.md describes them.
// A later version may add tables and columns: what an older file lacks is read as the record's default.
// A new column goes last, because digests know columns by their place.
#pragma once

#include <string_view>
#include <tuple>

#include "tracer/records/merged_records.hpp"
#include "tracer/records/records.hpp"

namespace ampscope::store {

inline constexpr int kApplicationId = 0x414d5053;  // "AMPS"
inline constexpr int kFormatVersion = 4;
/// SQLite would store NaN as NULL, which means "unknown" here.
inline constexpr std::string_view kNotANumber = "NaN";

/// A long recording is written in parts, so that some can be removed or passed over. A row's id is its part's
/// number above these bits, and its own number below. Everything else has only part 0.
inline constexpr int kRowBits = 32;
inline constexpr std::string_view kPartsTable = "parts";

template <typename Access>
struct Column {
  std::string_view name;
  Access of;  ///< Gives a reference to the column's member of a row.
};
template <typename Access>
Column(const char*, Access) -> Column<Access>;

template <typename... Columns>
struct Table {
  constexpr explicit Table(std::string_view table_name, Columns... each)
      : name(table_name), columns(each...) {}

  template <typename Visit>
  void for_each_column(Visit visit) const {
    std::apply([&](const auto&... column) { (visit(column), ...); }, columns);
  }

  std::string_view name;
  std::tuple<Columns...> columns;
  static constexpr int kColumns = sizeof...(Columns);
};

template <typename Row>
inline constexpr auto kTable = nullptr;

// clang-format off
#define AMPSCOPE_TABLE(Row, ...) \
  template <> inline constexpr auto kTable<Row> = [] { return Table(__VA_ARGS__); }()
#define C(name, member) Column{name, [](auto& row) -> auto& { return row.member; }}

AMPSCOPE_TABLE(Process, "processes", C("source", source), C("format", format), C("host", host), C("pid", pid),
    C("command", command), C("claimed_rank", rank), C("rank_source", rank_source), C("world_size", world_size),
    C("device", device), C("clock_offset_ns", clock_offset), C("last_alive_ns", last_alive), C("state", state),
    C("shows_times", shows.times), C("shows_outcomes", shows.outcomes), C("shows_liveness", shows.liveness));
AMPSCOPE_TABLE(Range, "range_records", C("start_ns", start), C("end_ns", end), C("thread", thread),
    C("name_id", name), C("domain_id", domain), C("kind", kind), C("open", open), C("value", value),
    C("sequence", sequence), C("derived", derived));
AMPSCOPE_TABLE(Mark, "mark_records", C("time_ns", time), C("thread", thread), C("name_id", name),
    C("domain_id", domain), C("value", value));
AMPSCOPE_TABLE(ApiCall, "api_call_records", C("start_ns", start), C("end_ns", end), C("thread", thread),
    C("name_id", name), C("correlation", correlation));
AMPSCOPE_TABLE(Kernel, "kernel_records", C("start_ns", start), C("end_ns", end), C("device", device),
    C("stream", stream), C("name_id", name), C("correlation", correlation), C("graph", graph), C("blocks", blocks));
AMPSCOPE_TABLE(Copy, "copy_records", C("start_ns", start), C("end_ns", end), C("device", device),
    C("stream", stream), C("kind", kind), C("bytes", bytes), C("correlation", correlation));
AMPSCOPE_TABLE(CollectiveCall, "collective_call_records", C("start_ns", start), C("end_ns", end),
    C("thread", thread), C("witness", witness), C("timing", timing), C("open", open), C("correlation", correlation),
    C("op", op), C("bytes", bytes), C("dtype_id", dtype), C("group_id", group), C("sequence", sequence),
    C("ranks", ranks), C("bucket", bucket), C("algorithm_id", algorithm), C("protocol_id", protocol),
    C("peer", peer), C("purpose", purpose), C("unit_id", unit));
AMPSCOPE_TABLE(Group, "group_records", C("name", name), C("description", description), C("members", members));
AMPSCOPE_TABLE(Update, "update_records", C("position", order), C("step", step), C("attempt", attempt),
    C("scaler", scaler), C("outcome", outcome), C("count", count), C("scale", scale), C("next_scale", next_scale),
    C("loss", loss), C("weights_changed", weights_changed), C("skipped_by_id", skipped_by),
    C("gradient_norm", gradient_norm), C("clipped", clipped), C("norm_is_part", norm_is_part), C("call", call),
    C("loss_name_id", loss_name), C("loss_weight", loss_weight), C("learning_rate", learning_rate),
    C("gradients_kept", gradients_kept));
AMPSCOPE_TABLE(UpdateCall, "update_call_records", C("time_ns", time), C("serial", serial),
    C("optimizers_id", optimizers), C("discarded", discarded), C("hidden_scaler", hidden_scaler));
AMPSCOPE_TABLE(ModelCall, "model_call_records", C("start_ns", start), C("end_ns", end), C("thread", thread),
    C("open", open), C("model_id", model), C("gradients", gradients), C("eval_mode", eval_mode),
    C("has_weights", has_weights), C("in_phase", in_phase), C("samples", samples),
    C("elements", elements), C("length", length));
AMPSCOPE_TABLE(Operator, "operator_records", C("name_id", name), C("pass", pass), C("shapes_id", shapes),
    C("values_id", values), C("position", index), C("within", within), C("count", count), C("start_ns", start),
    C("end_ns", end), C("thread", thread), C("sequence", sequence));
AMPSCOPE_TABLE(SchedulerTick, "scheduler_records", C("step", step), C("scaler", scaler));
AMPSCOPE_TABLE(Origin, "origin_records", C("step", step), C("attempt", attempt), C("scaler", scaler),
    C("module", module), C("pass", pass), C("value", value), C("dtype", dtype), C("op", op), C("compiled", compiled),
    C("micro_batch", micro_batch), C("position", position), C("curable", curable));
AMPSCOPE_TABLE(Magnitude, "magnitude_records", C("step", step), C("attempt", attempt), C("scaler", scaler),
    C("distance", distance), C("module", module), C("largest", largest));
AMPSCOPE_TABLE(LayerSample, "layer_records", C("step", step), C("module", module), C("activation", activation),
    C("gradient", gradient), C("elements", elements), C("zeros", zeros), C("subnormal", subnormal),
    C("dtype", dtype));
AMPSCOPE_TABLE(ExponentCounts, "exponent_records", C("step", step), C("module", module), C("pass", pass),
    C("largest", largest), C("zeros", zeros), C("first_bin", first_bin), C("counts", counts));
AMPSCOPE_TABLE(WeightSample, "weight_records", C("step", step), C("scaler", scaler), C("name", name),
    C("dtype", dtype), C("elements", elements), C("sampled", sampled), C("due", due), C("unchanged", unchanged),
    C("compensated", compensated));
AMPSCOPE_TABLE(SavedBatch, "saved_batch_records", C("step", step), C("path", path));
AMPSCOPE_TABLE(Ending, "ending_records", C("time_ns", time), C("exit_code", exit_code), C("signal", signal),
    C("exception", exception), C("memory_kills", memory_kills));
AMPSCOPE_TABLE(Stack, "stack_records", C("time_ns", time), C("cause", cause), C("frames", frames));
AMPSCOPE_TABLE(StackSample, "stack_sample_records", C("time_ns", time), C("span_ns", span), C("frames_id", frames));
AMPSCOPE_TABLE(PendingCollective, "pending_collective_records", C("position", order), C("group_name", group),
    C("op", op), C("sequence", sequence), C("peer", peer), C("elements", elements), C("bytes", bytes),
    C("dtype", dtype), C("waited_ns", waited), C("is_presumed", is_presumed));
AMPSCOPE_TABLE(GroupProgress, "group_progress_records", C("group_name", group), C("local_id", local_id),
    C("called", called), C("completed", completed));
AMPSCOPE_TABLE(Overflow, "overflow_records", C("time_ns", time), C("step", step), C("attempt", attempt),
    C("scaler", scaler));
AMPSCOPE_TABLE(Gradient, "gradient_records", C("time_ns", time), C("step", step), C("parameter", index),
    C("bytes", bytes), C("name_id", name), C("elements", elements), C("dtype_id", dtype));
AMPSCOPE_TABLE(Usage, "usage_records", C("step", step), C("samples", samples), C("tokens", tokens),
    C("elements", elements), C("padding", padding), C("flops", flops), C("peak_memory_bytes", peak_memory),
    C("held_memory_bytes", held_memory), C("allocator_retries", allocator_retries), C("sampled", sampled),
    C("sampling_ns", sampling_time));
AMPSCOPE_TABLE(MemoryTrace, "memory_trace_records", C("step", step), C("is_complete", is_complete), C("device", device),
    C("reserved_bytes", reserved), C("device_free_bytes", device_free), C("device_total_bytes", device_total),
    C("limit_bytes", limit), C("samples", samples), C("elements", elements), C("length", length),
    C("block_class", block_class), C("blocks", blocks), C("blocks_run", blocks_run), C("trainable_bytes", trainable),
    C("optimizer_states", optimizer_states), C("head_width", head_width), C("steps_in_place", steps_in_place));
AMPSCOPE_TABLE(MemoryPoint, "memory_point_records", C("step", step), C("position", order), C("phase", phase),
    C("module", module), C("parameter_bytes", parameters), C("gradient_bytes", gradients),
    C("optimizer_bytes", optimizer), C("activation_bytes", activations), C("other_bytes", other),
    C("batch_bytes", of_batch), C("recomputable_bytes", recomputable), C("scratch_bytes", scratch));
AMPSCOPE_TABLE(MemoryHolder, "memory_holder_records", C("step", step), C("kind", kind), C("name", name),
    C("frames", frames), C("bytes", bytes), C("count", count), C("has_graph", has_graph));
AMPSCOPE_TABLE(FailedAllocation, "failed_allocation_records", C("step", step), C("device", device),
    C("requested_bytes", requested), C("allocated_bytes", allocated), C("reserved_bytes", reserved),
    C("device_free_bytes", device_free), C("device_total_bytes", device_total), C("limit_bytes", limit),
    C("phase", phase), C("module", module), C("frames", frames), C("samples", samples), C("elements", elements),
    C("length", length), C("usual_elements", usual_elements), C("most_elements", most_elements),
    C("parameter_bytes", parameters), C("gradient_bytes", gradients), C("optimizer_bytes", optimizer),
    C("position", order));
AMPSCOPE_TABLE(HostMemory, "host_memory_records", C("step", step), C("resident_bytes", resident), C("workers", workers),
    C("workers_resident_bytes", workers_resident), C("worker_private_bytes", worker_private),
    C("group_used_bytes", group_used), C("group_limit_bytes", group_limit));
AMPSCOPE_TABLE(Recompile, "recompile_records", C("step", step), C("duration_ns", duration), C("frames", frames),
    C("guard", guard), C("hit_limit", hit_limit));
AMPSCOPE_TABLE(StepTimes, "step_time_records", C("step", step), C("duration_ns", duration), C("seen_ns", seen),
    C("data_ns", data), C("forward_ns", forward), C("backward_ns", backward), C("optimizer_ns", optimizer));
AMPSCOPE_TABLE(CollectiveTotal, "collective_total_records", C("step", step), C("purpose", purpose),
    C("count", count), C("bytes", bytes));
AMPSCOPE_TABLE(Checksum, "checksum_records", C("step", step), C("value", value), C("agrees", agrees));
AMPSCOPE_TABLE(Parameter, "parameter_records", C("step", step), C("parameter", index), C("name", name),
    C("dtype", dtype), C("elements", elements), C("replicas", replicas), C("is_shard", is_shard),
    C("trainable", trainable), C("in_optimizer", in_optimizer), C("ran", ran));
AMPSCOPE_TABLE(WeightDigests, "weight_digest_records", C("step", step), C("at_checkpoint", at_checkpoint),
    C("weights", weights), C("gradients", gradients));
AMPSCOPE_TABLE(StepDigest, "step_digest_records", C("step", step), C("data", data), C("random_state", random_state));
AMPSCOPE_TABLE(SampleDigests, "sample_digest_records", C("step", step), C("samples", samples));
AMPSCOPE_TABLE(Epoch, "epoch_records", C("step", step), C("samples", samples), C("batches", batches),
    C("part", part), C("parts", parts), C("seed", seed));
AMPSCOPE_TABLE(TrainingState, "training_state_records", C("step", step), C("at_checkpoint", at_checkpoint),
    C("job_step", job_step), C("optimizer_steps", optimizer_steps), C("optimizer_tensors", optimizer_tensors),
    C("schedule_steps", schedule_steps), C("learning_rate", learning_rate));
AMPSCOPE_TABLE(TensorDigest, "tensor_digest_records", C("step", step), C("position", position), C("role", role),
    C("module", module), C("name", name), C("slot", slot), C("dtype", dtype), C("shape", shape),
    C("elements", elements), C("digest", digest), C("norm", norm), C("projections", projections),
    C("pooled", pooled));
AMPSCOPE_TABLE(BandwidthSample, "bandwidth_sample_records", C("op", op), C("bytes", bytes), C("ranks", ranks),
    C("transfer_ns", transfer), C("dtype_id", dtype), C("in_place", in_place));
AMPSCOPE_TABLE(NcclFact, "nccl_fact_records", C("host", host), C("topic", topic), C("name", name), C("value", value),
    C("number", number));
AMPSCOPE_TABLE(NcclEdges, "nccl_edge_records", C("host", host), C("transport", transport), C("method", method),
    C("port", port), C("gpu_direct", gpu_direct), C("count", count));
AMPSCOPE_TABLE(LinkSample, "link_sample_records", C("from_host", from_host), C("to_host", to_host),
    C("from_rank", from_rank), C("to_rank", to_rank), C("test", test), C("rail", rail), C("bytes_per_s", rate),
    C("on_cpu", on_cpu));
AMPSCOPE_TABLE(MachineSample, "machine_sample_records", C("start_ns", start), C("end_ns", end), C("cpu_ns", cpu_time),
    C("cpu_wait_ns", cpu_wait), C("rival", rival), C("rival_pid", rival_pid), C("cpu_throttled_ns", cpu_throttled),
    C("swap_faults", swap_faults), C("port_errors", port_errors), C("links_downed", links_downed), C("port", port),
    C("gpu", gpu), C("gpu_clock_mhz", gpu_clock), C("gpu_hot_ns", gpu_hot), C("gpu_braked_ns", gpu_braked),
    C("gpu_locked_ns", gpu_locked), C("gpu_capped_ns", gpu_capped), C("power_limit_mw", power_limit),
    C("pcie_width", pcie_width), C("gpu_shared_ns", gpu_shared), C("ecc_errors", ecc_errors), C("xid", xid),
    C("gpu_lost", gpu_lost));
AMPSCOPE_TABLE(Setting, "setting_records", C("scope", scope), C("key", key), C("value", value));
AMPSCOPE_TABLE(Device, "device_records", C("device", device), C("name", name), C("uuid", uuid));
AMPSCOPE_TABLE(ThreadName, "thread_records", C("thread", thread), C("name", name));
AMPSCOPE_TABLE(Excerpt, "excerpt_records", C("first_step", first_step), C("host_start_ns", host_start),
    C("gpu_start_ns", gpu_start));
AMPSCOPE_TABLE(LoggedSteps, "logged_step_records", C("position", order), C("step", step), C("count", count),
    C("step_ns", step_time), C("samples", samples), C("tokens", tokens), C("flops", flops),
    C("peak_memory_bytes", peak_memory), C("checkpoint_ns", checkpoint), C("evaluation_ns", evaluation),
    C("compilation_ns", compilation), C("allocator_retries", allocator_retries), C("data_ns", data_time));
AMPSCOPE_TABLE(LogEvent, "log_event_records", C("position", order), C("kind", kind), C("time_ns", time),
    C("step", step), C("named_rank", rank), C("host", host), C("pid", pid), C("exit_code", exit_code),
    C("signal", signal), C("value", value), C("count", count), C("text", text), C("chain", chain),
    C("frames", frames));
AMPSCOPE_TABLE(LoggedFailure, "logged_failure_records", C("position", order), C("kind", kind), C("step", step),
    C("failed_rank", rank), C("op", op), C("count", count), C("bytes", bytes), C("text", text));
AMPSCOPE_TABLE(QualityNote, "quality_records", C("note", id), C("count", count), C("message", message));

AMPSCOPE_TABLE(MergedStep, "merged_steps", C("step", step), C("start_ns", start), C("end_ns", end),
    C("host_start_ns", host_start), C("host_end_ns", host_end), C("steady", steady), C("outcome", outcome),
    C("replays", replays), C("loss_scale", loss_scale), C("loss", loss), C("compute_ns", compute),
    C("exposed_comm_ns", exposed_comm), C("exposed_copy_ns", exposed_copy), C("idle_ns", idle),
    C("overlapped_ns", overlapped));
AMPSCOPE_TABLE(MergedCollective, "merged_collectives", C("step", step), C("op", op), C("bytes", bytes),
    C("dtype", dtype), C("group_name", group), C("sequence", sequence), C("ranks", ranks), C("bucket", bucket),
    C("algorithm", algorithm), C("protocol", protocol), C("device", device), C("launch_ns", launch),
    C("start_ns", start), C("end_ns", end), C("match_id", match), C("wait_ns", wait), C("transfer_ns", transfer));

#undef C
#undef AMPSCOPE_TABLE
// clang-format on

template <typename Value>
inline constexpr bool kIsOptional = false;
template <typename Value>
inline constexpr bool kIsOptional<std::optional<Value>> = true;

/// Calls `visit` with a default record of each kind.
template <typename Visit>
void for_each_record_kind(Visit visit) {
  [&]<typename... Kinds>(std::variant<Kinds...>*) { (visit(Kinds{}), ...); }(static_cast<Record*>(nullptr));
}

}  // namespace ampscope::store
