#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/_amp_foreach_non_finite_check_and_unscale.h>
#include <ATen/ops/_foreach_add.h>
#include <ATen/ops/_foreach_copy.h>
#include <ATen/ops/_foreach_mul.h>
#include <ATen/ops/_foreach_norm.h>
#include <ATen/ops/full.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros_like.h>

#include "instrumented_trainer/workload/workload.hpp"

namespace ampscope::trainer {

/// An update rule. It knows nothing of scaling, master weights or ranks.
class Optimizer {
 public:
  /// Runs the batch again at the weights as they now are, and gives its gradients: null if they overflowed.
  using Closure = std::function<const Tensors*()>;

  virtual ~Optimizer() = default;
  /// False if the closure overflowed. The weights and the optimizer are then as they were.
  virtual bool update(const Tensors& weights, const Tensors& gradients, const Closure& closure) = 0;
  /// What the ranks must agree on at the start, besides the weights.
  virtual Tensors state() const = 0;
};

class Sgd final : public Optimizer {
 public:
  Sgd(const Tensors& weights, double rate, double momentum) : rate_(rate), momentum_(momentum) {
    if (momentum == 0) return;
    for (const at::Tensor& weight : weights) velocity_.push_back(at::zeros_like(weight));
  }

  bool update(const Tensors& weights, const Tensors& gradients, const Closure& /*unused*/) override {
    if (!velocity_.empty()) {
      at::_foreach_mul_(velocity_, momentum_);
      at::_foreach_add_(velocity_, gradients);
    }
    at::_foreach_add_(weights, velocity_.empty() ? gradients : velocity_, -rate_);
    return true;
  }

  Tensors state() const override { return velocity_; }

 private:
  double rate_;
  double momentum_;
  Tensors velocity_;
};

/// Stands between a model's weights and the optimizer: it unscales gradients, and at O2 keeps fp32 copies.
class MasterWeights {
 public:
  MasterWeights(Tensors model, bool in_fp32) : model_(std::move(model)) {
    for (const at::Tensor& weight : model_) {
      masters_.push_back(weight.detach().to(in_fp32 ? at::kFloat : weight.scalar_type()));
      if (masters_.back().is_alias_of(weight)) continue;
      copies_.push_back(masters_.back());
      originals_.push_back(weight.detach());
    }
  }

  const Tensors& weights() const { return masters_; }
  /// As the last unscale() left them.
  const Tensors& gradients() const { return gradients_; }

  /// Returns a flag on the device: 1 if any gradient is not finite.
  at::Tensor unscale(double scale) {
    gradients_.clear();
    Tensors checked;
    for (std::size_t i = 0; i < model_.size(); ++i) {
      const at::Tensor& gradient = gradients_.emplace_back(model_[i].grad().to(masters_[i].scalar_type()));
      // On a GPU the fused check takes no bf16.
      checked.push_back(gradient.scalar_type() == at::kBFloat16 ? gradient.to(at::kFloat) : gradient);
    }
    const auto scalar = [this](double value) {
      return at::full({1}, value, model_.front().options().dtype(at::kFloat));
    };
    at::Tensor found = scalar(0);
    at::_amp_foreach_non_finite_check_and_unscale_(checked, found, scalar(1 / scale));
    // The check precedes the multiplication, which can itself overflow when the scale is below 1.
    if (scale < 1) at::_amp_foreach_non_finite_check_and_unscale_(checked, found, scalar(1));
    for (std::size_t i = 0; i < checked.size(); ++i) {
      if (!checked[i].is_same(gradients_[i])) gradients_[i].copy_(checked[i]);
    }
    return found;
  }

  /// Of gradients(), on the device.
  at::Tensor squared_norm() const {
    return at::stack(at::_foreach_norm(gradients_, 2, at::kFloat)).square().sum().reshape(1);
  }

  /// `evaluate` runs the batch again and calls unscale(). Both it and this return false on an overflow.
  bool apply(Optimizer& optimizer, const std::function<bool()>& evaluate) {
    const bool applied = optimizer.update(masters_, gradients_, [&] {
      copy_to_model();
      return evaluate() ? &gradients_ : nullptr;
    });
    copy_to_model();
    return applied;
  }

  /// The part of weights() or gradients() that belongs to `parameter`, which may be a view of a flat buffer.
  at::Tensor part_for(const at::Tensor& parameter, const Tensors& list) const {
    std::size_t i = 0;
    while (!model_.at(i).is_alias_of(parameter)) ++i;
    return list.at(i)
        .reshape(-1)
        .narrow(0, parameter.storage_offset(), parameter.numel())
        .view(parameter.sizes());
  }

 private:
  void copy_to_model() {
    if (!copies_.empty()) at::_foreach_copy_(originals_, copies_);
  }

  Tensors model_;
  Tensors masters_;
  Tensors gradients_;
  Tensors copies_;     ///< The masters that are not the model's own tensors,
  Tensors originals_;  ///< and what they are copies of.
};

}  // namespace ampscope::trainer
