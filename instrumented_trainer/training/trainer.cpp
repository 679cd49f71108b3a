#include <ATen/Context.h>
#include <ATen/ops/cat.h>
#include <c10/core/DeviceGuard.h>
#include <dlfcn.h>
#include <torch/csrc/autograd/autograd.h>

#include <ampscope/annotations.hpp>
#include <chrono>

#include "instrumented_trainer/reduction/reduction.hpp"
#include "instrumented_trainer/reduction/transfer.hpp"
#include "instrumented_trainer/setup/usage_error.hpp"
#include "instrumented_trainer/training/adam.hpp"
#include "instrumented_trainer/training/bad_batches.hpp"
#include "instrumented_trainer/training/checksum.hpp"
#include "instrumented_trainer/training/lbfgs.hpp"
#include "instrumented_trainer/training/loss_scale.hpp"
#include "instrumented_trainer/training/modes.hpp"
#include "instrumented_trainer/training/optimizer.hpp"
#include "instrumented_trainer/training/pipeline.hpp"
#include "instrumented_trainer/training/probe.hpp"
#include "instrumented_trainer/training/progress.hpp"
#include "instrumented_trainer/training/replay_state.hpp"
#include "instrumented_trainer/training/safetensors.hpp"
#include "instrumented_trainer/training/stages.hpp"
#include "instrumented_trainer/training/step_clock.hpp"
#include "instrumented_trainer/training/weight_samples.hpp"
#include "instrumented_trainer/workload/datasets.hpp"
#include "instrumented_trainer/workload/loader.hpp"

namespace ampscope::trainer {
namespace {

using annotate::Outcome;

/// Looked up by name, so that the program links to no CUDA library but through PyTorch.
void call_cuda_profiler(const char* name) {
  if (void* function = dlsym(RTLD_DEFAULT, name)) reinterpret_cast<int (*)()>(function)();
}

/// A few steps after warm-up, and then enough to notice a drift.
bool samples_gradients(std::int64_t step) {
  return (step >= 3 && step <= 7) || (step > 0 && step % 100 == 0);
}

/// Without --deterministic, cuDNN times its algorithms for each shape and takes the fastest.
void choose_kernels(bool deterministic) {
  at::Context& context = at::globalContext();
  context.setBenchmarkCuDNN(!deterministic);
  if (!deterministic) return;
  setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8", /*replace=*/0);
  context.setDeterministicCuDNN(true);
  context.setDeterministicAlgorithms(true, /*warn_only=*/false);
  context.setDeterministicFillUninitializedMemory(false);
}

void seed_generators(std::uint64_t seed, int rank, at::Device own_device) {
  for (const at::Device device : {at::Device(at::kCPU), own_device}) {
    at::Generator generator = at::globalContext().defaultGenerator(device);
    generator.set_current_seed(seed + 0x9e3779b97f4a7c15 * rank);
  }
}

void print_header(const Options& options, const Model& model, Cluster& cluster) {
  std::int64_t count = 0;
  for (const NamedTensor& parameter : model.parameters) count += parameter.tensor.numel();
  const int ranks = cluster.world().size();
  std::printf(
      "%s with %ld parameters, %s %s, %s on %d rank%s (%s, %s)\n", name_of(options.model.kind).c_str(), count,
      name_of(options.opt_level).c_str(), name_of(options.compute_precision()).c_str(),
      options.pipeline ? "a pipeline" : name_of(options.reduction.strategy).c_str(), ranks,
      ranks == 1 ? "" : "s", cluster.device().is_cuda() ? "cuda" : "cpu", cluster.backend_name().c_str());
}

/// The whole model, or this rank's stage of it. The initial weights are rank 0's, and the dropout its own.
Model make_own_model(const Options& options, const Dataset& dataset, Cluster& cluster) {
  const int rank = cluster.world().rank();
  seed_generators(options.seed, options.pipeline ? 0 : rank, cluster.device());
  const at::ScalarType type = scalar_type_of(options.weight_precision());
  // A model that is worth cutting may not fit one GPU.
  Model model =
      make_model(options.model, options.pipeline ? at::kCPU : cluster.device(),
                 {.most = type, .batch_norm = options.opt_level == OptLevel::O3 ? type : at::kFloat});
  for (const Fault& fault : options.faults) {
    refuse_if(!fault.layer.empty() && !model.has_layer(fault.layer),
              "--inject " + fault.text + ": the layers are " + model.layer_names());
  }
  if (rank == 0) print_header(options, model, cluster);
  if (options.pipeline) {
    model = take_stage(model, dataset, options, cluster);
    seed_generators(options.seed, rank, cluster.device());
  } else {
    cluster.world().broadcast(tensors_of(model.parameters));
    cluster.world().broadcast(tensors_of(model.buffers));
  }
  return model;
}

std::unique_ptr<Optimizer> make_optimizer(const Options& options, const Tensors& weights, Group& world) {
  const OptimizerOptions& rule = options.optimizer;
  if (rule.kind == OptimizerKind::adam) return std::make_unique<Adam>(weights, rule.rate);
  if (rule.kind == OptimizerKind::lbfgs)
    return std::make_unique<Lbfgs>(rule, options.pipeline ? &world : nullptr);
  return std::make_unique<Sgd>(weights, rule.rate, rule.momentum);
}

class Trainer {
 public:
  Trainer(const Options& options, Cluster& cluster)
      : options_(options),
        cluster_(cluster),
        rank_(cluster.world().rank()),
        faults_(options.faults, rank_),
        dataset_(make_dataset(options, /*with_inputs=*/!options.pipeline || rank_ == 0)),
        model_(make_own_model(options, *dataset_, cluster)),
        layers_(options, model_, faults_),
        reduction_(options.pipeline ? std::make_unique<GradientReduction>(model_.parameters)
                                    : make_reduction(options.reduction, model_.parameters, cluster)),
        masters_(reduction_->weights(), options.opt_level == OptLevel::O2),
        optimizer_(make_optimizer(options, masters_.weights(), cluster.world())),
        scale_(options.scale),
        weight_samples_(model_, masters_),
        // A pipeline's stages share one loss, and only the first has the inputs.
        bad_batches_(options.pipeline && rank_ > 0 ? "" : options.bad_batches, rank_, cluster.device(),
                     [this](std::int64_t step) { return read_batches(step); }),
        progress_(options, rank_ == 0,
                  [this](const annotate::Update& update) { bad_batches_.judge(update); }),
        loader_([this](std::int64_t step) { return read_batches(step); }, options.steps, options.workers) {
    if (options.pipeline) {
      pipeline_.emplace(*options.pipeline, cluster, layers_, faults_, clock_);
    } else {
      cluster.world().broadcast(optimizer_->state());
    }
  }

  /// False if --check found the ranks' weights apart.
  bool run() {
    const auto began = std::chrono::steady_clock::now();
    for (std::int64_t step = 0; step < options_.steps; ++step) {
      if (options_.prof && step == options_.prof->first) start_profiler();
      run_step(step);
      after_step(step);
      if (options_.prof && step + 1 == std::min(options_.prof->end, options_.steps)) stop_profiler();
    }
    progress_.flush();
    weight_samples_.publish(/*waits=*/true);
    progress_.print_summary(std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count());
    return agreed_;
  }

  /// Call once all ranks have ended their training.
  void finish() {
    clock_.publish();
    bad_batches_.settle_doubt();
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
    clock_.step_begins();
    load_batches(step);
    bad_batches_.step_begins(step);
    reduction_->begin_step();
    std::optional<ReplayState> start;
    const bool uses_closure = options_.optimizer.kind == OptimizerKind::lbfgs;
    if (scale_.may_replay(0) || locates_ || uses_closure) start.emplace(model_, cluster_.device());

    Outcome outcome = run_attempt({step, 0}, start);
    for (int attempt = 1; outcome == Outcome::replayed; ++attempt) {
      const auto replay = annotate::replay(step, attempt);
      start->restore();
      outcome = run_attempt({step, attempt}, start);
    }
    clock_.step_ends(step);
  }

  /// Runs on the loader's threads.
  std::vector<Batch> read_batches(std::int64_t step) const {
    const c10::DeviceGuard own_device(cluster_.device());
    const int size = options_.micro_batch_size();
    const std::int64_t first = options_.pipeline ? 0 : rank_ * options_.micro_batches();
    std::vector<Batch> batches;
    for (std::int64_t micro = first; micro < first + options_.micro_batches(); ++micro) {
      Batch& batch = batches.emplace_back(dataset_->load(step, micro * size, size));
      if (cluster_.device().is_cuda()) batch = {batch.input.pin_memory(), batch.target.pin_memory()};
    }
    return batches;
  }

  void load_batches(std::int64_t step) {
    const auto range = clock_.data();
    faults_.stall(Phase::data, {step});
    batches_ = loader_.next();
    for (Batch& batch : batches_) batch = batch.to(cluster_.device());
  }

  Outcome run_attempt(Attempt attempt, std::optional<ReplayState>& start) {
    std::optional<Probe> sample;
    if (locates_ && samples_gradients(attempt.step))
      sample.emplace(model_, /*with_histograms=*/attempt.step < 1000 || attempt.step % 1000 == 0);
    marks_gradients_ = attempt.number == 0 && samples_gradients(attempt.step);
    const at::Tensor loss = compute_gradients(attempt, sample ? &*sample : nullptr);
    marks_gradients_ = false;

    const auto range = clock_.optimizer();
    faults_.stall(Phase::optimizer, attempt);
    const double scale = scale_.value();
    AttemptValues values = unscale(loss);
    if (sample && !values.overflowed()) sample->report_layers(attempt.step);
    sample.reset();
    const auto accepted = [&] {
      if (locates_ && values.overflowed()) locate_overflow(attempt, *start);
      // Only a dynamic scale makes the host wait for the device, as GradScaler does. A static one never
      // skips.
      return !options_.scale.dynamic || !values.overflowed();
    };
    // With the same dropout, a closure sees the same function each time.
    const auto evaluate_again = [&] {
      start->restore();
      AttemptValues later = unscale(compute_gradients(attempt, nullptr));
      if (later.overflowed()) values = std::move(later);
      return accepted();
    };
    const auto apply = [&] {
      if (weight_samples_.is_due(attempt.step)) weight_samples_.before_update();
      const bool applied = masters_.apply(*optimizer_, evaluate_again);
      weight_samples_.after_update(attempt.step);
      weight_samples_.publish(/*waits=*/false);
      return applied;
    };
    const bool rejected = !accepted() || !apply();
    Outcome outcome = Outcome::applied;
    if (rejected) outcome = scale_.may_replay(attempt.number) ? Outcome::replayed : Outcome::skipped;
    scale_.update(rejected);
    progress_.add({.step = attempt.step,
                   .attempt = attempt.number,
                   .outcome = outcome,
                   .scale = scale,
                   .next_scale = scale_.value()},
                  std::move(values));
    return outcome;
  }

  /// Data-parallel ranks check the same gradients. Stages each check their own, and must tell each other.
  AttemptValues unscale(const at::Tensor& loss) {
    const at::Tensor overflowed = masters_.unscale(scale_.value());
    const at::Tensor values = at::cat({loss.reshape(1), overflowed, masters_.squared_norm()});
    if (pipeline_) cluster_.world().allreduce(values, Combine::sum, std::nullopt)(Waiter::training);
    return AttemptValues(values);
  }

  /// Runs the batch again under a probe. It changes no state, nor the gradients that the optimizer is given,
  /// and reduces nothing.
  void locate_overflow(Attempt attempt, ReplayState& start) {
    const annotate::Scope range(annotate::Message("locate"));
    ReplayState end(model_, cluster_.device());
    const auto run_again = [&](Probe& probe, double scale) {
      start.restore();
      if (pipeline_) {
        run_pipeline(attempt, scale, &probe);
        return;
      }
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
    // No stage can run without the others.
    if ((pipeline_ || !probe.all_finite()) && scale_.value() > 1) {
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
    if (pipeline_) return run_pipeline(attempt, scale_.value(), probe);
    at::Tensor total;
    for (const Batch& batch : batches_) {
      const at::Tensor loss = forward(batch, attempt, probe);
      total = total.defined() ? total.add(loss.detach()) : loss.detach();
      backward(loss, attempt, &batch == &batches_.back());
    }
    return total;
  }

  at::Tensor run_pipeline(Attempt attempt, double scale, Probe* probe) {
    reduction_->clear_gradients();
    return pipeline_->run(batches_, attempt, scale, probe);
  }

  at::Tensor forward(const Batch& batch, Attempt attempt, Probe* probe) {
    const auto range = clock_.forward();
    if (&batch == &batches_.front()) {
      faults_.stall(Phase::forward, attempt);
      reduction_->clear_gradients();
    }
    return compute_loss(batch, attempt, probe);
  }

  at::Tensor compute_loss(const Batch& batch, Attempt attempt, Probe* probe) const {
    if (probe != nullptr) probe->begin_micro_batch(static_cast<int>(&batch - batches_.data()));
    return layers_.run(batch, attempt, probe);
  }

  void backward(const at::Tensor& loss, Attempt attempt, bool reduces) {
    const auto range = clock_.backward();
    const double factor = faults_.poison(Phase::backward, attempt).value_or(scale_.value());
    const auto run = [&] { loss.mul(factor).backward(); };
    if (!reduces) return run();

    faults_.stall(Phase::backward, attempt);
    reduction_->reduce_during(run, [this, attempt](std::size_t index) {
      if (!marks_gradients_) return;
      const auto& [name, parameter] = model_.parameters[index];
      annotate::mark(annotate::Message("gradient")
                         .field("step", attempt.step)
                         .field("index", index)
                         .field("bytes", wire_bytes(parameter, options_.reduction))
                         .field("elements", parameter.numel())
                         .field("dtype", c10::toString(parameter.scalar_type()))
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
    clock_.publish();
    call_cuda_profiler("cudaProfilerStop");
  }

  const Options& options_;
  Cluster& cluster_;
  int rank_;
  StepClock clock_{cluster_.device()};
  Injector faults_;
  std::unique_ptr<Dataset> dataset_;
  Model model_;
  ForwardPass layers_;
  std::optional<Pipeline> pipeline_;
  std::unique_ptr<GradientReduction> reduction_;
  MasterWeights masters_;
  std::unique_ptr<Optimizer> optimizer_;
  LossScale scale_;
  WeightSamples weight_samples_;
  BadBatches bad_batches_;
  Progress progress_;
  Loader<std::vector<Batch>> loader_;
  std::vector<Batch> batches_;
  bool marks_gradients_ = false;
  bool agreed_ = true;
  bool locates_ = options_.locate_overflow;
};

}  // namespace

int train(const Options& options, const Placement& placement) {
  const std::string path = save_path(options, placement.rank);
  choose_kernels(options.deterministic);
  Cluster cluster(options, placement);
  Trainer trainer(options, cluster);
  const bool agreed = trainer.run();
  if (!path.empty()) trainer.save(path);
  cluster.world().barrier();
  trainer.finish();
  return agreed ? 0 : 1;
}

}  // namespace ampscope::trainer
