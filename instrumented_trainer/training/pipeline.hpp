#pragma once

#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include <ampscope/annotations.hpp>

#include "instrumented_trainer/training/forward_pass.hpp"
#include "instrumented_trainer/training/replay_state.hpp"
#include "instrumented_trainer/training/step_clock.hpp"
#include "instrumented_trainer/workload/recomputation.hpp"

namespace ampscope::trainer {

/// The way to a neighbouring stage. Activations and their gradients all have one shape and type, which the
/// first message tells.
class Link {
 public:
  Link(Group& group, int peer, at::Device device) : group_(group), peer_(peer), device_(device) {}

  void send(const at::Tensor& tensor) {
    if (!form_) describe(tensor);
    sends_.push_back(group_.send(tensor.detach().contiguous(), peer_));
  }

  at::Tensor receive() {
    if (!form_) learn_form();
    at::Tensor tensor = at::empty(form_->shape, at::device(device_).dtype(form_->type));
    group_.receive(tensor, peer_);
    return tensor;
  }

  void finish_sends() {
    for (const Pending& send : std::exchange(sends_, {})) send(Waiter::training);
  }

 private:
  struct Form {
    std::vector<std::int64_t> shape;
    at::ScalarType type;
  };
  /// The type, the number of dimensions, and up to six sizes.
  static constexpr std::int64_t kDescriptionLength = 8;

  void describe(const at::Tensor& tensor) {
    form_ = {tensor.sizes().vec(), tensor.scalar_type()};
    const at::Tensor description = at::zeros({kDescriptionLength}, at::kLong);
    description[0].fill_(static_cast<int>(form_->type));
    description[1].fill_(tensor.dim());
    for (std::int64_t i = 0; i < tensor.dim(); ++i) description[2 + i].fill_(tensor.size(i));
    sends_.push_back(group_.send(description.to(device_), peer_));
  }

  void learn_form() {
    const at::Tensor received = at::empty({kDescriptionLength}, at::device(device_).dtype(at::kLong));
    group_.receive(received, peer_);
    const at::Tensor description = received.cpu();
    const auto* numbers = description.const_data_ptr<std::int64_t>();
    form_ = {{numbers + 2, numbers + 2 + numbers[1]}, static_cast<at::ScalarType>(numbers[0])};
  }

  Group& group_;
  int peer_;
  at::Device device_;
  std::optional<Form> form_;
  std::vector<Pending> sends_;
};

/// This rank's stage in GPipe's schedule: all chunks go forward, and then backward from the last. Every
/// message is sent whatever it holds, so an overflow cannot leave a stage waiting.
class Pipeline {
 public:
  Pipeline(const PipelineOptions& options, Cluster& cluster, const ForwardPass& layers,
           const Injector& faults, StepClock& clock)
      : options_(options), device_(cluster.device()), layers_(layers), faults_(faults), clock_(clock) {
    Group& world = cluster.world();
    if (world.rank() > 0) previous_.emplace(world, world.rank() - 1, device_);
    if (world.rank() + 1 < world.size()) next_.emplace(world, world.rank() + 1, device_);
  }

  /// Adds to the parameters' scaled gradients. Returns the loss on the last stage, and 0 on the others.
  at::Tensor run(const std::vector<Batch>& batches, Attempt attempt, double scale, Probe* probe) {
    at::Tensor loss = at::zeros({}, at::device(device_));
    std::vector<Chunk> chunks;
    for (int index = 0; index < std::ssize(batches); ++index) {
      const at::Tensor input = previous_ ? previous_->receive().requires_grad_() : batches[index].input;
      Chunk& chunk = chunks.emplace_back(Chunk{index, {input, batches[index].target}});
      const bool is_last = std::ssize(chunks) == options_.chunks;
      const bool recomputed = options_.checkpoint == CheckpointMode::always ||
                              (options_.checkpoint == CheckpointMode::except_last && !is_last);
      const at::Tensor output = forward(chunk, recomputed, attempt, probe);
      if (next_) {
        next_->send(output);
      } else {
        loss.add_(output.detach());
      }
      if (is_last) drain(chunks, attempt, scale, probe);
    }
    return loss;
  }

 private:
  /// Between its two passes it holds its graph, or else what it takes to make that again.
  struct Chunk {
    int index;
    Batch batch;
    at::Tensor output;
    std::optional<RandomState> random_state;
  };

  void drain(std::vector<Chunk>& chunks, Attempt attempt, double scale, Probe* probe) {
    if (next_) next_->finish_sends();
    for (; !chunks.empty(); chunks.pop_back()) {
      Chunk& chunk = chunks.back();
      if (probe != nullptr) probe->begin_micro_batch(chunk.index);
      // Before the gradient is asked for, so that it fills the wait.
      if (chunk.random_state) recompute(chunk, attempt, probe);
      backward(chunk, next_ ? next_->receive() : at::Tensor(), attempt, scale);
      if (previous_) previous_->send(chunk.batch.input.grad());
    }
    if (previous_) previous_->finish_sends();
  }

  at::Tensor forward(Chunk& chunk, bool recomputed, Attempt attempt, Probe* probe) const {
    const auto range = clock_.forward();
    faults_.stall(Phase::forward, attempt);
    if (probe != nullptr) {
      probe->begin_micro_batch(chunk.index);
      if (previous_) probe->watch_received(chunk.batch.input);
    }
    if (!recomputed) return chunk.output = layers_.run(chunk.batch, attempt, probe);
    chunk.random_state.emplace(device_);
    const c10::NoGradGuard no_graph;
    return layers_.run(chunk.batch, attempt, probe);
  }

  void recompute(Chunk& chunk, Attempt attempt, Probe* probe) const {
    const auto range = clock_.backward();
    const Recomputation again;
    RandomState afterwards(device_);
    chunk.random_state->restore();
    chunk.output = layers_.run(chunk.batch, attempt, probe);
    afterwards.restore();
  }

  /// The last stage has no `gradient`, and starts from its scaled loss.
  void backward(const Chunk& chunk, const at::Tensor& gradient, Attempt attempt, double scale) const {
    const auto range = clock_.backward();
    faults_.stall(Phase::backward, attempt);
    const std::optional<double> poison = faults_.poison(Phase::backward, attempt);
    if (!gradient.defined()) return chunk.output.mul(poison.value_or(scale)).backward();
    chunk.output.backward(poison ? gradient.mul(*poison) : gradient);
  }

  const PipelineOptions& options_;
  at::Device device_;
  const ForwardPass& layers_;
  const Injector& faults_;
  StepClock& clock_;
  std::optional<Link> previous_;
  std::optional<Link> next_;
};

}  // namespace ampscope::trainer
