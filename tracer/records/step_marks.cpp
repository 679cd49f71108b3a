#include "tracer/records/step_marks.hpp"

#include <algorithm>

namespace ampscope {
namespace {

/// What the marks that name a step have in common.
struct StepMark {
  ProcessWriter& writer;
  const Annotation& fields;
  Nanoseconds time;
  std::int64_t step;
  int attempt;
  int scaler;
};

std::optional<Record> read_update(const StepMark& mark) {
  const Annotation& fields = mark.fields;
  return Update{.order = mark.time,
                .step = mark.step,
                .attempt = mark.attempt,
                .scaler = mark.scaler,
                .outcome = from_name<Outcome>(fields.text("outcome")).value_or(Outcome::unknown),
                .loss_name = mark.writer.intern(fields.text("loss_name")),
                .scale = fields.number<double>("scale"),
                .next_scale = fields.number<double>("next_scale"),
                .loss = fields.number<double>("loss"),
                .weights_changed = fields.flag("weights_changed"),
                .skipped_by = mark.writer.intern(fields.text("skipped_by")),
                .gradient_norm = fields.number<double>("gradient_norm"),
                .clipped = fields.flag("clipped"),
                .norm_is_part = fields.flag("norm_is_part").value_or(false),
                .loss_weight = std::max(0, fields.number<int>("loss_weight").value_or(1)),
                .call = fields.number<std::int64_t>("call"),
                .learning_rate = fields.number<double>("learning_rate"),
                .gradients_kept = fields.flag("gradients_kept")};
}

std::optional<Record> read_overflow(const StepMark& mark) {
  return Overflow{mark.time, mark.step, mark.attempt, mark.scaler};
}

std::optional<Record> read_scheduler(const StepMark& mark) { return SchedulerTick{mark.step, mark.scaler}; }

std::optional<Record> read_checksum(const StepMark& mark) {
  return Checksum{mark.step, mark.fields.text("value"), mark.fields.flag("agrees")};
}

std::optional<Record> read_gradient(const StepMark& mark) {
  const auto index = mark.fields.number<int>("index");
  const auto bytes = mark.fields.number<std::int64_t>("bytes");
  if (!index || !bytes) return std::nullopt;
  return Gradient{.time = mark.time,
                  .step = mark.step,
                  .index = *index,
                  .bytes = *bytes,
                  .name = mark.writer.intern(mark.fields.text("name")),
                  .elements = mark.fields.number<std::int64_t>("elements"),
                  .dtype = mark.writer.intern(mark.fields.text("dtype"))};
}

std::optional<Record> read_origin(const StepMark& mark) {
  const Annotation& fields = mark.fields;
  const auto pass = from_name<Pass>(fields.text("pass"));
  const auto value = from_name<NonFinite>(fields.text("value"));
  if (!pass || !value) return std::nullopt;
  return Origin{.step = mark.step,
                .attempt = mark.attempt,
                .scaler = mark.scaler,
                .module = fields.text("module"),
                .pass = *pass,
                .value = *value,
                .dtype = fields.text("dtype"),
                .op = fields.text("op"),
                .compiled = fields.flag("compiled").value_or(false),
                .micro_batch = fields.number<int>("micro_batch").value_or(0),
                .position = fields.number<std::int64_t>("position").value_or(0),
                .curable = fields.flag("curable")};
}

std::optional<Record> read_magnitude(const StepMark& mark) {
  const auto distance = mark.fields.number<int>("distance");
  const auto largest = mark.fields.number<double>("largest");
  if (!distance || !largest) return std::nullopt;
  return Magnitude{mark.step, mark.attempt, mark.scaler, *distance, mark.fields.text("module"), *largest};
}

std::optional<Record> read_layer(const StepMark& mark) {
  const Annotation& fields = mark.fields;
  return LayerSample{.step = mark.step,
                     .module = fields.text("module"),
                     .activation = fields.number<double>("activation"),
                     .gradient = fields.number<double>("gradient"),
                     .elements = fields.number<std::int64_t>("elements").value_or(0),
                     .zeros = fields.number<std::int64_t>("zeros").value_or(0),
                     .subnormal = fields.number<std::int64_t>("subnormal").value_or(0),
                     .dtype = fields.text("dtype")};
}

std::optional<Record> read_exponents(const StepMark& mark) {
  const Annotation& fields = mark.fields;
  const auto pass = from_name<Pass>(fields.text("pass"));
  const auto largest = fields.number<double>("largest");
  if (!pass || !largest) return std::nullopt;
  return ExponentCounts{.step = mark.step,
                        .module = fields.text("module"),
                        .pass = *pass,
                        .largest = *largest,
                        .zeros = fields.number<std::int64_t>("zeros").value_or(0),
                        .first_bin = fields.number<int>("first_bin").value_or(0),
                        .counts = fields.text("counts")};
}

std::optional<Record> read_weight(const StepMark& mark) {
  const auto count = [&mark](std::string_view key) {
    return mark.fields.number<std::int64_t>(key).value_or(0);
  };
  return WeightSample{.step = mark.step,
                      .scaler = mark.scaler,
                      .name = mark.fields.text("name"),
                      .dtype = mark.fields.text("dtype"),
                      .elements = count("elements"),
                      .sampled = count("sampled"),
                      .due = count("due"),
                      .unchanged = count("unchanged"),
                      .compensated = mark.fields.flag("compensated").value_or(false)};
}

std::optional<Record> read_saved_batch(const StepMark& mark) {
  return SavedBatch{mark.step, mark.fields.text("path")};
}

std::optional<Record> read_usage(const StepMark& mark) {
  const Annotation& fields = mark.fields;
  return Usage{.step = mark.step,
               .samples = fields.number<std::int64_t>("samples"),
               .tokens = fields.number<std::int64_t>("tokens"),
               .elements = fields.number<std::int64_t>("elements"),
               .padding = fields.number<double>("padding"),
               .flops = fields.number<double>("flops"),
               .peak_memory = fields.number<std::int64_t>("peak_memory"),
               .held_memory = fields.number<std::int64_t>("held_memory"),
               .allocator_retries = fields.number<std::int64_t>("retries"),
               .sampled = fields.flag("sampled").value_or(false),
               .sampling_time = fields.number<Nanoseconds>("sampling_ns")};
}

std::optional<Record> read_memory_trace(const StepMark& mark) {
  const Annotation& fields = mark.fields;
  const auto size = [&fields](std::string_view key) { return fields.number<std::int64_t>(key); };
  return MemoryTrace{.step = mark.step,
                     .is_complete = fields.flag("complete").value_or(true),
                     .device = fields.number<int>("device"),
                     .reserved = size("reserved"),
                     .device_free = size("free"),
                     .device_total = size("total"),
                     .limit = size("limit"),
                     .samples = size("samples"),
                     .elements = size("elements"),
                     .length = size("length"),
                     .block_class = fields.text("block_class"),
                     .blocks = fields.number<int>("blocks").value_or(0),
                     .blocks_run = fields.number<int>("blocks_run").value_or(0),
                     .trainable = size("trainable"),
                     .optimizer_states = fields.number<int>("optimizer_states"),
                     .head_width = size("head_width"),
                     .steps_in_place = fields.flag("in_place").value_or(false)};
}

std::optional<Record> read_memory_point(const StepMark& mark) {
  const Annotation& fields = mark.fields;
  const auto size = [&fields](std::string_view key) { return fields.number<std::int64_t>(key).value_or(0); };
  return MemoryPoint{.step = mark.step,
                     .order = size("position"),
                     .phase = from_name<MemoryPhase>(fields.text("phase")).value_or(MemoryPhase::outside),
                     .module = fields.text("module"),
                     .parameters = size("parameters"),
                     .gradients = size("gradients"),
                     .optimizer = size("optimizer"),
                     .activations = size("activations"),
                     .other = size("other"),
                     .of_batch = size("of_batch"),
                     .recomputable = size("recomputable"),
                     .scratch = size("scratch")};
}

std::optional<Record> read_memory_holder(const StepMark& mark) {
  const Annotation& fields = mark.fields;
  const auto kind = from_name<HolderKind>(fields.text("kind"));
  const auto bytes = fields.number<std::int64_t>("bytes");
  if (!kind || !bytes) return std::nullopt;
  return MemoryHolder{.step = mark.step,
                      .kind = *kind,
                      .name = fields.text("name"),
                      .frames = fields.text("frames"),
                      .bytes = *bytes,
                      .count = fields.number<std::int64_t>("count").value_or(1),
                      .has_graph = fields.flag("graph").value_or(false)};
}

std::optional<Record> read_failed_allocation(const StepMark& mark) {
  const Annotation& fields = mark.fields;
  const auto size = [&fields](std::string_view key) { return fields.number<std::int64_t>(key); };
  if (!size("requested")) return std::nullopt;
  return FailedAllocation{
      .step = mark.step,
      .device = fields.number<int>("device"),
      .requested = *size("requested"),
      .allocated = size("allocated"),
      .reserved = size("reserved"),
      .device_free = size("free"),
      .device_total = size("total"),
      .limit = size("limit"),
      .phase = from_name<MemoryPhase>(fields.text("phase")).value_or(MemoryPhase::outside),
      .module = fields.text("module"),
      .frames = fields.text("frames"),
      .samples = size("samples"),
      .elements = size("elements"),
      .length = size("length"),
      .usual_elements = size("usual_elements"),
      .most_elements = size("most_elements"),
      .parameters = size("parameters"),
      .gradients = size("gradients"),
      .optimizer = size("optimizer"),
      .order = size("position").value_or(0)};
}

std::optional<Record> read_host_memory(const StepMark& mark) {
  const auto size = [&mark](std::string_view key) { return mark.fields.number<std::int64_t>(key); };
  return HostMemory{.step = mark.step,
                    .resident = size("resident"),
                    .workers = mark.fields.number<int>("workers").value_or(0),
                    .workers_resident = size("workers_resident"),
                    .worker_private = size("worker_private"),
                    .group_used = size("group_used"),
                    .group_limit = size("group_limit")};
}

std::optional<Record> read_recompile(const StepMark& mark) {
  const Annotation& fields = mark.fields;
  return Recompile{.step = mark.step,
                   .duration = fields.number<Nanoseconds>("duration_ns").value_or(0),
                   .frames = fields.text("frames"),
                   .guard = fields.text("guard"),
                   .hit_limit = fields.flag("hit_limit").value_or(false)};
}

std::optional<Record> read_timing(const StepMark& mark) {
  const auto time = [&mark](std::string_view key) { return mark.fields.number<Nanoseconds>(key); };
  if (!time("duration_ns")) return std::nullopt;
  return StepTimes{.step = mark.step,
                   .duration = time("duration_ns"),
                   .seen = mark.time,
                   .data = time("data_ns"),
                   .forward = time("forward_ns"),
                   .backward = time("backward_ns"),
                   .optimizer = time("optimizer_ns")};
}

std::optional<Record> read_collectives(const StepMark& mark) {
  const auto count = mark.fields.number<std::int64_t>("count");
  if (!count) return std::nullopt;
  return CollectiveTotal{mark.step, from_name<Purpose>(mark.fields.text("purpose")), *count,
                         mark.fields.number<std::int64_t>("bytes")};
}

std::optional<Record> read_parameter(const StepMark& mark) {
  const Annotation& fields = mark.fields;
  const auto index = fields.number<int>("index");
  if (!index) return std::nullopt;
  return Parameter{.step = mark.step,
                   .index = *index,
                   .name = fields.text("name"),
                   .dtype = fields.text("dtype"),
                   .elements = fields.number<std::int64_t>("elements").value_or(0),
                   .replicas = fields.text("replicas"),
                   .is_shard = fields.flag("is_shard").value_or(false),
                   .trainable = fields.flag("trainable").value_or(false),
                   .in_optimizer = fields.flag("in_optimizer").value_or(false),
                   .ran = fields.flag("ran").value_or(false)};
}

std::optional<Record> read_digests(const StepMark& mark) {
  const Annotation& fields = mark.fields;
  return WeightDigests{mark.step, fields.flag("at_checkpoint").value_or(false), fields.text("weights"),
                       fields.text("gradients")};
}

std::optional<Record> read_inputs(const StepMark& mark) {
  return StepDigest{mark.step, mark.fields.number<Hash>("data"), mark.fields.number<Hash>("random_state")};
}

std::optional<Record> read_samples(const StepMark& mark) {
  return SampleDigests{mark.step, mark.fields.text("digests")};
}

std::optional<Record> read_epoch(const StepMark& mark) {
  const Annotation& fields = mark.fields;
  return Epoch{.step = mark.step,
               .samples = fields.number<std::int64_t>("samples"),
               .batches = fields.number<std::int64_t>("batches"),
               .part = fields.number<int>("part"),
               .parts = fields.number<int>("parts"),
               .seed = fields.number<std::int64_t>("seed")};
}

std::optional<Record> read_training_state(const StepMark& mark) {
  const Annotation& fields = mark.fields;
  return TrainingState{.step = mark.step,
                       .at_checkpoint = fields.flag("at_checkpoint").value_or(false),
                       .job_step = fields.number<std::int64_t>("job_step"),
                       .optimizer_steps = fields.number<std::int64_t>("optimizer_steps"),
                       .optimizer_tensors = fields.number<std::int64_t>("optimizer_tensors"),
                       .schedule_steps = fields.number<std::int64_t>("schedule_steps"),
                       .learning_rate = fields.number<double>("learning_rate")};
}

std::optional<Record> read_tensor(const StepMark& mark) {
  const Annotation& fields = mark.fields;
  const auto role = from_name<TensorRole>(fields.text("role"));
  const auto position = fields.number<int>("position");
  const auto digest = fields.number<Hash>("digest");
  if (!role || !position || !digest) return std::nullopt;
  return TensorDigest{.step = mark.step,
                      .position = *position,
                      .role = *role,
                      .module = fields.text("module"),
                      .name = fields.text("name"),
                      .slot = fields.number<int>("slot").value_or(0),
                      .dtype = fields.text("dtype"),
                      .shape = fields.text("shape"),
                      .elements = fields.number<std::int64_t>("elements").value_or(0),
                      .digest = *digest,
                      .norm = fields.number<double>("norm"),
                      .projections = fields.text("projections"),
                      .pooled = fields.text("pooled")};
}

struct MarkOfStep {
  std::string_view kind;
  std::optional<Record> (*read)(const StepMark&);  ///< Nothing if a field that it needs is missing.
};

constexpr MarkOfStep kMarksOfSteps[] = {{"update", read_update},
                                        {"overflow", read_overflow},
                                        {"scheduler", read_scheduler},
                                        {"checksum", read_checksum},
                                        {"gradient", read_gradient},
                                        {"origin", read_origin},
                                        {"magnitude", read_magnitude},
                                        {"layer", read_layer},
                                        {"usage", read_usage},
                                        {"exponents", read_exponents},
                                        {"weight", read_weight},
                                        {"saved_batch", read_saved_batch},
                                        {"timing", read_timing},
                                        {"collectives", read_collectives},
                                        {"recompile", read_recompile},
                                        {"parameter", read_parameter},
                                        {"digests", read_digests},
                                        {"inputs", read_inputs},
                                        {"samples", read_samples},
                                        {"epoch", read_epoch},
                                        {"training_state", read_training_state},
                                        {"tensor", read_tensor},
                                        {"memory_trace", read_memory_trace},
                                        {"memory_point", read_memory_point},
                                        {"memory_holder", read_memory_holder},
                                        {"failed_allocation", read_failed_allocation},
                                        {"host_memory", read_host_memory}};

}  // namespace

bool add_mark_of_step(ProcessWriter& writer, Nanoseconds time, const Annotation& annotation) {
  const auto* reader = std::ranges::find(kMarksOfSteps, annotation.kind(), &MarkOfStep::kind);
  if (reader == std::end(kMarksOfSteps)) return false;
  const auto step = annotation.number<std::int64_t>("step");
  if (!step) return lacks_field(writer);
  const std::optional<Record> record =
      reader->read({writer, annotation, time, *step, annotation.number<int>("attempt").value_or(0),
                    annotation.number<int>("scaler").value_or(0)});
  if (!record) return lacks_field(writer);
  writer.add(*record);
  return true;
}

}  // namespace ampscope
