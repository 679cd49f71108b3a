#pragma once

#include <c10/core/GradMode.h>

#include "instrumented_trainer/distributed/cluster.hpp"
#include "instrumented_trainer/training/probe.hpp"
#include "instrumented_trainer/workload/autocast.hpp"

namespace ampscope::trainer {

/// Runs this rank's layers on one micro-batch, under autocast and with the faults that are due.
class ForwardPass {
 public:
  ForwardPass(const Options& options, const Model& model, const Injector& faults)
      : options_(options), model_(model), faults_(faults) {}

  /// The micro-batch's share of the loss. From a stage that lacks the loss, its output.
  at::Tensor run(const Batch& batch, Attempt attempt, Probe* probe) const {
    const bool casts = options_.opt_level == OptLevel::O1;
    const Autocast autocast(batch.input.device().type(),
                            casts ? std::optional(scalar_type_of(options_.dtype)) : std::nullopt);
    at::Tensor activation = batch.input;
    for (std::size_t index = 0; index < model_.layers.size(); ++index) {
      activation = run_layer(model_.layers[index], activation, attempt);
      if (probe != nullptr) probe->watch_output(index, activation);
    }
    if (!model_.loss) return activation;
    at::Tensor loss = model_.loss(activation, batch.target).div(options_.micro_batches());
    if (probe != nullptr) probe->watch_loss(loss);
    return loss;
  }

 private:
  at::Tensor run_layer(const Layer& layer, const at::Tensor& input, Attempt attempt) const {
    const std::optional<double> in_backward = faults_.poison(Phase::backward, attempt, layer.name);
    const auto spoil_gradient = [in_backward](const at::Tensor& tensor) {
      if (!in_backward || !tensor.requires_grad() || !c10::GradMode::is_enabled()) return tensor;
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

  const Options& options_;
  const Model& model_;
  const Injector& faults_;
};

}  // namespace ampscope::trainer
