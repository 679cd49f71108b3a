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

void add_workload(Settings& s, const Options& o, int ranks) {
  add(s, "model", o.model.kind);
  add(s, "layers", o.model.layers);
  if (o.model.kind == ModelKind::transformer) add(s, "heads", o.model.heads);
  if (o.model.kind == ModelKind::mlp) add(s, "batch_norm", o.model.batch_norm);
  add(s, "context", o.model.context);
  add(s, "dropout", o.model.dropout);
  // Recordings are shared, so they hold no folder names.
  add(s, "data", o.data.empty() ? "synthetic" : split(o.data, '/').back());
  add(s, "batch_size", o.batch_size);
  add(s, "accumulate", o.accumulate);
  add(s, "samples_per_step", o.samples_per_step(ranks));
  add(s, "lr", o.learning_rate);
  add(s, "momentum", o.momentum);
  add(s, "seed", o.seed);
  add(s, "check", o.check);
  if (o.locate_overflow) add(s, "locate_overflow", true);
  if (o.prof) add(s, "prof", std::to_string(o.prof->first) + ":" + std::to_string(o.prof->end));
  std::vector<std::string> faults;
  faults.reserve(o.faults.size());
  for (const Fault& fault : o.faults) faults.push_back(fault.text);
  if (!faults.empty()) add(s, "inject", join(faults, ' '));
}

}  // namespace

Settings settings_of(const Options& options, int ranks) {
  Settings settings;
  add(settings, "mode", options.mode);
  add(settings, "steps", options.steps);
  add(settings, "timeout", options.timeout_s);
  add(settings, "comm_dtype", options.reduction.comm_dtype.value_or(options.weight_precision()));
  if (options.mode == Mode::allreduce_sweep) {
    add(settings, "min_size", options.min_bytes);
    add(settings, "max_size", options.max_bytes);
    return settings;
  }
  add(settings, "opt_level", options.opt_level);
  add(settings, "dtype", options.compute_precision());
  add(settings, "hidden", options.model.hidden);
  add_reduction(settings, options.reduction, ranks);
  if (options.mode == Mode::train) {
    add_workload(settings, options, ranks);
    add_scale(settings, options.scale);
  }
  return settings;
}

}  // namespace ampscope::trainer
