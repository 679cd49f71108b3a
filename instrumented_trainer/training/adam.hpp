#pragma once

#include <ATen/ops/_foreach_addcdiv.h>
#include <ATen/ops/_foreach_addcmul.h>
#include <ATen/ops/_foreach_lerp.h>
#include <ATen/ops/_foreach_sqrt.h>

#include <cmath>

#include "instrumented_trainer/training/optimizer.hpp"

namespace ampscope::trainer {

/// Adam, with its arithmetic in fp32. Beside fp16 weights its moments are fp16 too. A squared gradient
/// underflows there, so it keeps the root of the second moment, and both without their bias: each is then as
/// large as a gradient.
class Adam final : public Optimizer {
 public:
  Adam(const Tensors& weights, double rate)
      : rate_(rate), epsilon_(weights.front().scalar_type() == at::kHalf ? kFp16Epsilon : 1e-8) {
    for (const at::Tensor& weight : weights) {
      // bf16 has too few digits to tell 0.999 from 1.
      const at::ScalarType type = weight.scalar_type() == at::kHalf ? at::kHalf : at::kFloat;
      mean_.push_back(at::zeros_like(weight, type));
      root_.push_back(at::zeros_like(weight, type));
    }
  }

  bool update(const Tensors& weights, const Tensors& gradients, const Closure& /*unused*/) override {
    ++updates_;
    const auto weight_of_newest = [this](double beta) { return (1 - beta) / (1 - std::pow(beta, updates_)); };
    const Tensors newest = in_fp32(gradients);
    const Tensors mean = in_fp32(mean_);
    const Tensors root = in_fp32(root_);
    at::_foreach_lerp_(mean, newest, weight_of_newest(0.9));
    at::_foreach_mul_(root, root);
    at::_foreach_mul_(root, 1 - weight_of_newest(0.999));
    at::_foreach_addcmul_(root, newest, newest, weight_of_newest(0.999));
    at::_foreach_sqrt_(root);
    at::_foreach_addcdiv_(weights, mean, at::_foreach_add(root, epsilon_), -rate_);
    if (!mean.front().is_same(mean_.front())) {
      at::_foreach_copy_(mean_, mean);
      at::_foreach_copy_(root_, root);
    }
    return true;
  }

  Tensors state() const override {
    Tensors both = mean_;
    both.insert(both.end(), root_.begin(), root_.end());
    return both;
  }

 private:
  /// fp16's smallest normal number. Below it the moments are too coarse for their quotient to mean anything.
  static constexpr double kFp16Epsilon = 0x1p-14;

  /// Those that are fp32 already are not copied.
  static Tensors in_fp32(Tensors tensors) {
    for (at::Tensor& tensor : tensors) tensor = tensor.to(at::kFloat);
    return tensors;
  }

  double rate_;
  double epsilon_;
  double updates_ = 0;
  Tensors mean_;
  Tensors root_;
};

}  // namespace ampscope::trainer
