#include <ATen/Context.h>
#include <dlfcn.h>
#include <torch/csrc/autograd/autograd.h>

#include <ampscope/annotations.hpp>
#include <chrono>

#include "instrumented_trainer/reduction/reduction.hpp"
#include "instrumented_trainer/reduction/transfer.hpp"
#include "instrumented_trainer/setup/usage_error.hpp"
#include "instrumented_trainer/training/checksum.hpp"
#include "instrumented_trainer/training/loss_scale.hpp"
#include "instrumented_trainer/training/modes.hpp"
#include "instrumented_trainer/training/optimizer.hpp"
#include "instrumented_trainer/training/probe.hpp"
#include "instrumented_trainer/training/progress.hpp"
#include "instrumented_trainer/training/replay_state.hpp"
#include "instrumented_trainer/training/safetensors.hpp"

// From ATen/autocast_mode.h, which would bring in every operator of ATen.
namespace at::autocast {
TORCH_API void set_autocast_enabled(at::DeviceType device_type, bool enabled);
TORCH_API void set_autocast_dtype(at::DeviceType device_type, at::ScalarType dtype);
TORCH_API void clear_cache();
}  // namespace at::autocast

namespace ampscope::trainer {
namespace {

using annotate::Outcome;

class Autocast {
 public:
  Autocast(const Options& options, at::Device device) : device_(device.type()) {
    at::autocast::set_autocast_dtype(device_, scalar_type_of(options.dtype));
    at::autocast::set_autocast_enabled(device_, options.opt_level == OptLevel::O1);
  }
  ~Autocast() {
    at::autocast::set_autocast_enabled(device_, false);
    at::autocast::clear_cache();
  }

 private:
  at::DeviceType device_;
};

/// Looked up by name, so that the program links to no CUDA library but through PyTorch.
void call_cuda_profiler(const char* name) {
  if (void* function = dlsym(RTLD_DEFAULT, name)) reinterpret_cast<int (*)()>(function)();
}

/// A few steps after warm-up, and then enough to notice a drift.
bool samples_gradients(std::int64_t step) {
  return (step >= 3 && step <= 7) || (step > 0 && step % 100 == 0);
}

/// Each rank has its own dropout. Its own initial weights give way to those of rank 0.
Model make_shared_model(const Options& options, Cluster& cluster) {
  const std::uint64_t seed = options.seed + 0x9e3779b97f4a7c15 * cluster.world().rank();
  for (const at::Device device : {at::Device(at::kCPU), cluster.device()}) {
    at::Generator generator = at::globalContext().defaultGenerator(device);
    generator.set_current_seed(seed);
  }
  const at::ScalarType type = scalar_type_of(options.weight_precision());
  Model model =
      make_model(options.model, cluster.device(),
                 {.most = type, .batch_norm = options.opt_level == OptLevel::O3 ? type : at::kFloat});
  for (const Fault& fault : options.faults) {
    std::string names;
    for (const Layer& layer : model.layers) names += ' ' + layer.name;
    refuse_if(!fault.layer.empty() && std::ranges::count(model.layers, fault.layer, &Layer::name) == 0,
              "--inject " + fault.text + ": the layers are" + names);
  }
  cluster.world().broadcast(tensors_of(model.parameters));
  cluster.world().broadcast(tensors_of(model.buffers));
  return model;
}

class Trainer {
 public:
  Trainer(const Options& options, Cluster& cluster)
      : options_(options),
        cluster_(cluster),
        rank_(cluster.world().rank()),
        faults_(options.faults, rank_),
        dataset_(make_dataset(options)),
        model_(make_shared_model(options, cluster)),
        reduction_(make_reduction(options.reduction, model_.parameters, cluster)),
        masters_(reduction_->weights(), options.opt_level == OptLevel::O2),
        optimizer_(std::make_unique<Sgd>(masters_.weights(), options.learning_rate, options.momentum)),
        scale_(options.scale),
        progress_(options, rank_ == 0) {
    cluster.world().broadcast(optimizer_->state());
  }

  /// False if --check found the ranks' weights apart.
  bool run() {
    print_header();
    const auto began = std::chrono::steady_clock::now();
    for (std::int64_t step = 0; step < options_.steps; ++step) {
      if (options_.prof && step == options_.prof->first) start_profiler();
      run_step(step);
      after_step(step);
      if (options_.prof && step + 1 == std::min(options_.prof->end, options_.steps)) stop_profiler();
    }
    progress_.flush();
    progress_.print_summary(std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count());
    return agreed_;
  }

  void save(const std::string& path) const {
    std::vector<NamedTensor> tensors;
    for (const auto& [name, parameter] : model_.parameters) {
      tensors.push_back({"weight/" + name, masters_.part_for(parameter, masters_.weights())});
      if (batches_.empty()) continue;
      tensors.push_back({"gradient/" + name, masters_.part_for(parameter, masters_.gradients())});
    }
    for (const auto& [name, buffer] : model_.buffers) tensors.push_back({"buffer/" + name, buffer});
    for (std::size_t i = 0; i < batches_.size(); ++i) {
      tensors.push_back({"input/" + std::to_string(i), batches_[i].input});
      tensors.push_back({"target/" + std::to_string(i), batches_[i].target});
    }
    write_safetensors(path, std::move(tensors));
  }

 private:
  void run_step(std::int64_t step) {
    const auto range = annotate::step(step);
    load_batches(step);
    reduction_->begin_step();
    std::optional<ReplayState> start;
    if (scale_.may_replay(0) || locates_) start.emplace(model_, cluster_.device());

    Outcome outcome = run_attempt({step, 0}, start);
    for (int attempt = 1; outcome == Outcome::replayed; ++attempt) {
      const auto replay = annotate::replay(step, attempt);
      start->restore();
      outcome = run_attempt({step, attempt}, start);
    }
  }

  void load_batches(std::int64_t step) {
    const auto range = annotate::data();
    faults_.stall(Phase::data, {step});
    const at::Device device = cluster_.device();
    const auto upload = [device](const at::Tensor& host) {
      return device.is_cuda() ? host.pin_memory().to(device, host.scalar_type(), /*non_blocking=*/true)
                              : host;
    };
    batches_.clear();
    for (std::int64_t micro = 0; micro < options_.accumulate; ++micro) {
      const std::int64_t first = (std::int64_t{rank_} * options_.accumulate + micro) * options_.batch_size;
      const Batch batch = dataset_->load(step, first, options_.batch_size);
      batches_.push_back({upload(batch.input), upload(batch.target)});
    }
  }

  Outcome run_attempt(Attempt attempt, std::optional<ReplayState>& start) {
    std::optional<Probe> sample;
    if (locates_ && samples_gradients(attempt.step)) sample.emplace(model_);
    const at::Tensor loss = compute_gradients(attempt, sample ? &*sample : nullptr);

    const auto range = annotate::optimizer();
    faults_.stall(Phase::optimizer, attempt);
    const double scale = scale_.value();
    Readback values(loss, masters_.unscale(scale));
    if (sample && !values.overflowed()) sample->report_layers(attempt.step);
    sample.reset();
    if (locates_ && values.overflowed()) locate_overflow(attempt, *start);
    // Only a dynamic scale makes the host wait for the device, as GradScaler does. A static one never skips.
    const bool rejected = options_.scale.dynamic && values.overflowed();
    Outcome outcome = Outcome::applied;
    if (rejected) {
      outcome = scale_.may_replay(attempt.number) ? Outcome::replayed : Outcome::skipped;
    } else {
      masters_.apply(*optimizer_);
    }
    scale_.update(rejected);
    progress_.add({.step = attempt.step,
                   .attempt = attempt.number,
                   .outcome = outcome,
                   .scale = scale,
                   .next_scale = scale_.value()},
                  std::move(values));
    return outcome;
  }

  /// Runs this rank's batch again under a probe. It changes no gradient and no state, and sends nothing.
  void locate_overflow(Attempt attempt, ReplayState& start) {
    const annotate::Scope range(annotate::Message("locate"));
    ReplayState end(model_, cluster_.device());
    const auto run_again = [&](Probe& probe, double scale) {
      start.restore();
      for (const Batch& batch : batches_) {
        const at::Tensor loss = compute_loss(batch, attempt, &probe);
        torch::autograd::grad({loss.mul(faults_.poison(Phase::backward, attempt).value_or(scale))},
                              tensors_of(model_.parameters));
      }
    };
    Probe probe(model_);
    run_again(probe, scale_.value());
    probe.detach();
    std::optional<bool> curable;
    if (!probe.all_finite() && scale_.value() > 1) {
      Probe unscaled(model_);
      run_again(unscaled, 1);
      curable = unscaled.all_finite();
    }
    probe.report_origin(attempt.step, attempt.number, curable);
    end.restore();
    // A static scale goes on to spoil the weights, and every later step would only find those.
    locates_ = options_.scale.dynamic;
  }

  /// Leaves scaled, reduced gradients, and returns this rank's mean loss. It may be run again.
  at::Tensor compute_gradients(Attempt attempt, Probe* probe) {
    at::Tensor total;
    for (const Batch& batch : batches_) {
      const at::Tensor loss = forward(batch, attempt, probe);
      total = total.defined() ? total.add(loss.detach()) : loss.detach();
      backward(loss, attempt, &batch == &batches_.back());
    }
    return total;
  }

  at::Tensor forward(const Batch& batch, Attempt attempt, Probe* probe) {
    const auto range = annotate::forward();
    if (&batch == &batches_.front()) {
      faults_.stall(Phase::forward, attempt);
      reduction_->clear_gradients();
    }
    return compute_loss(batch, attempt, probe);
  }

  at::Tensor compute_loss(const Batch& batch, Attempt attempt, Probe* probe) const {
    const Autocast autocast(options_, cluster_.device());
    at::Tensor activation = batch.input;
    for (std::size_t index = 0; index < model_.layers.size(); ++index) {
      activation = run_layer(model_.layers[index], activation, attempt);
      if (probe != nullptr) probe->watch_output(index, activation);
    }
    at::Tensor loss = model_.loss(activation, batch.target).div(options_.accumulate);
    if (probe != nullptr) probe->watch_loss(loss);
    return loss;
  }

  at::Tensor run_layer(const Layer& layer, const at::Tensor& input, Attempt attempt) const {
    const std::optional<double> in_backward = faults_.poison(Phase::backward, attempt, layer.name);
    const auto spoil_gradient = [in_backward](const at::Tensor& tensor) {
      if (!in_backward || !tensor.requires_grad()) return tensor;
      const at::Tensor copy = tensor.clone();
      copy.register_hook([in_backward](const at::Tensor& gradient) { return gradient.add(*in_backward); });
      return copy.clone();
    };
    // The first layer hands no gradient on, so its own are spoilt.
    at::Tensor output =
        input.requires_grad() ? layer.forward(spoil_gradient(input)) : spoil_gradient(layer.forward(input));
    if (const auto poison = faults_.poison(Phase::forward, attempt, layer.name)) output = output.add(*poison);
    const auto at_end =
        &layer == &model_.layers.back() ? faults_.poison(Phase::forward, attempt) : std::nullopt;
    return at_end ? output.mul(*at_end) : output;
  }

  void backward(const at::Tensor& loss, Attempt attempt, bool reduces) {
    const auto range = annotate::backward();
    const double factor = faults_.poison(Phase::backward, attempt).value_or(scale_.value());
    const auto run = [&] { loss.mul(factor).backward(); };
    if (!reduces) return run();

    faults_.stall(Phase::backward, attempt);
    reduction_->reduce_during(run, [this, attempt](std::size_t index) {
      if (attempt.number > 0 || !samples_gradients(attempt.step)) return;
      const auto& [name, parameter] = model_.parameters[index];
      annotate::mark(annotate::Message("gradient")
                         .field("step", attempt.step)
                         .field("index", index)
                         .field("bytes", wire_bytes(parameter, options_.reduction))
                         .field("name", name));
    });
  }

  void after_step(std::int64_t step) {
    faults_.stall(Phase::outside, {step});
    if (faults_.diverges(step)) masters_.weights().front().view(-1)[0].add_(1);
    if (!options_.check || weights_agree(masters_.weights(), cluster_.world(), step)) return;
    if (std::exchange(agreed_, false) && rank_ == 0) {
      std::fprintf(stderr, "ampscope-trainer: --check: the ranks' weights differ after step %ld\n", step);
    }
  }

  void start_profiler() {
    call_cuda_profiler("cudaProfilerStart");
    cluster_.announce();
  }

  /// A profiler would cut off the last step's kernels and outcome if they were still under way.
  void stop_profiler() {
    cluster_.synchronize();
    progress_.flush();
    call_cuda_profiler("cudaProfilerStop");
  }

  void print_header() const {
    if (rank_ != 0) return;
    std::int64_t count = 0;
    for (const NamedTensor& parameter : model_.parameters) count += parameter.tensor.numel();
    const int ranks = cluster_.world().size();
    std::printf("%s with %ld parameters, %s %s, %s on %d rank%s (%s, %s)\n",
                name_of(options_.model.kind).c_str(), count, name_of(options_.opt_level).c_str(),
                name_of(options_.compute_precision()).c_str(), name_of(options_.reduction.strategy).c_str(),
                ranks, ranks == 1 ? "" : "s", cluster_.device().is_cuda() ? "cuda" : "cpu",
                cluster_.backend_name().c_str());
  }

  const Options& options_;
  Cluster& cluster_;
  int rank_;
  Injector faults_;
  std::unique_ptr<Dataset> dataset_;
  Model model_;
  std::unique_ptr<GradientReduction> reduction_;
  MasterWeights masters_;
  std::unique_ptr<Optimizer> optimizer_;
  LossScale scale_;
  Progress progress_;
  std::vector<Batch> batches_;
  bool agreed_ = true;
  bool locates_ = options_.locate_overflow;
};

}  // namespace

int train(const Options& options, const Placement& placement) {
  const std::string path = save_path(options, placement.rank);
  Cluster cluster(options, placement);
  Trainer trainer(options, cluster);
  const bool agreed = trainer.run();
  if (!path.empty()) trainer.save(path);
  cluster.world().barrier();
  return agreed ? 0 : 1;
}

}  // namespace ampscope::trainer
