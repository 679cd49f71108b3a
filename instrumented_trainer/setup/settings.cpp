#include "instrumented_trainer/setup/options.hpp"
#include "instrumented_trainer/setup/text.hpp"

namespace ampscope::trainer {
namespace {

template <typename Value>
void add(Settings& settings, const char* key, const Value& value) {
  if constexpr (std::is_enum_v<Value>) {
    settings.emplace_back(key, name_of(value));
  } else if constexpr (std::is_arithmetic_v<Value>) {
    char digits[32];
    settings.emplace_back(key, std::string(digits, std::to_chars(digits, std::end(digits), +value).ptr));
  } else {
    settings.emplace_back(key, value);
  }
}

void add_reduction(Settings& s, const ReductionOptions& o, int ranks) {
  add(s, "allreduce", o.strategy);
  add(s, "predivide", o.divisor(ranks));
  add(s, "average", o.average);
  add(s, "retain_buffers", o.retain_buffers);
  if (o.strategy == Strategy::ddp) add(s, "bucket_size", o.bucket_bytes);
  if (o.strategy == Strategy::apex) {
    add(s, "message_size", o.message_elements);
    add(s, "allreduce_streams", o.streams);
    if (!o.trigger_params.empty()) add(s, "trigger_params", join(o.trigger_params, ','));
  }
  if (o.strategy == Strategy::horovod) {
    add(s, "fusion_threshold", o.fusion_bytes);
    add(s, "cycle_time", o.cycle_ms);
  }
}

void add_scale(Settings& s, const ScaleOptions& o) {
  if (!o.dynamic) return add(s, "loss_scale", o.initial);
  add(s, "loss_scale", "dynamic");
  add(s, "init_scale", o.initial);
  add(s, "min_scale", o.min);
  add(s, "max_scale", o.max);
  add(s, "growth_interval", o.growth_interval);
  add(s, "on_overflow", o.on_overflow);
  if (o.on_overflow == OnOverflow::replay) add(s, "max_replays", o.max_replays);
}

void add_model(Settings& s, const ModelOptions& o) {
  add(s, "model", o.kind);
  if (o.reads_text()) {
    add(s, "layers", o.layers);
    add(s, "context", o.context);
  } else {
    add(s, "image_size", o.image_size);
    add(s, "classes", o.classes);
  }
  if (o.kind == ModelKind::transformer) add(s, "heads", o.heads);
  if (o.kind == ModelKind::mlp) add(s, "batch_norm", o.batch_norm);
  add(s, "dropout", o.dropout);
}

void add_optimizer(Settings& s, const OptimizerOptions& o) {
  add(s, "optimizer", o.kind);
  add(s, "lr", o.rate);
  if (o.kind == OptimizerKind::sgd) add(s, "momentum", o.momentum);
  if (o.kind == OptimizerKind::lbfgs) {
    add(s, "lbfgs_iterations", o.iterations);
    add(s, "lbfgs_history", o.history);
    add(s, "lbfgs_max_move", o.max_move);
  }
}

/// The balance follows once the model has been cut.
void add_pipeline(Settings& s, const PipelineOptions& o, int ranks) {
  add(s, "stages", ranks);
  add(s, "chunks", o.chunks);
  add(s, "checkpoint", o.checkpoint);
}

std::string last_name_in(std::string path) {
  path.erase(path.find_last_not_of('/') + 1);
  return split(path, '/').back();
}

void add_faults(Settings& s, const Options& o) {
  std::vector<std::string> faults;
  faults.reserve(o.faults.size());
  for (const Fault& fault : o.faults) faults.push_back(fault.text);
  if (!faults.empty()) add(s, "inject", join(faults, ' '));
}

void add_workload(Settings& s, const Options& o, int ranks) {
  add_model(s, o.model);
  if (o.pipeline) {
    add_pipeline(s, *o.pipeline, ranks);
  } else if (o.model.kind == ModelKind::densenet) {
    add(s, "checkpoint", o.model.checkpoints ? CheckpointMode::always : CheckpointMode::never);
  }
  // Recordings are shared, so they hold no folder names.
  add(s, "data", o.data.empty() ? "synthetic" : last_name_in(o.data));
  add(s, "workers", o.workers);
  add(s, "batch_size", o.batch_size);
  add(s, "accumulate", o.accumulate);
  add(s, "samples_per_step", o.samples_per_step(ranks));
  add_optimizer(s, o.optimizer);
  add(s, "seed", o.seed);
  add(s, "deterministic", o.deterministic);
  add(s, "check", o.check);
  if (o.locate_overflow) add(s, "locate_overflow", true);
  if (o.prof) add(s, "prof", std::to_string(o.prof->first) + ":" + std::to_string(o.prof->end));
  add_faults(s, o);
}

}  // namespace

Settings settings_of(const Options& options, int ranks) {
  Settings settings;
  add(settings, "mode", options.mode);
  add(settings, "steps", options.steps);
  add(settings, "timeout", options.timeout_s);
  if (!options.pipeline)
    add(settings, "comm_dtype", options.reduction.comm_dtype.value_or(options.weight_precision()));
  if (options.mode == Mode::allreduce_sweep) {
    add(settings, "collective", options.collective);
    add_faults(settings, options);
    add(settings, "min_size", options.min_bytes);
    add(settings, "max_size", options.max_bytes);
    return settings;
  }
  add(settings, "opt_level", options.opt_level);
  add(settings, "dtype", options.compute_precision());
  if (options.model.reads_text()) add(settings, "hidden", options.model.hidden);
  if (!options.pipeline) add_reduction(settings, options.reduction, ranks);
  if (options.mode == Mode::train) {
    add_workload(settings, options, ranks);
    add_scale(settings, options.scale);
  }
  return settings;
}

}  // namespace ampscope::trainer
