#pragma once

#include <ATen/ops/cat.h>
#include <ATen/ops/unflatten_dense_tensors.h>

#include <deque>

#include "instrumented_trainer/distributed/cluster.hpp"
#include "instrumented_trainer/training/optimizer.hpp"

namespace ampscope::trainer {

/// L-BFGS with no line search. An update makes several moves on one batch, and asks the closure for the
/// gradients between them. Curvature is taken only within a batch, since across two it is mostly noise.
class Lbfgs final : public Optimizer {
 public:
  /// `stages` is set when each rank holds only a part of the weights.
  Lbfgs(const OptimizerOptions& options, Group* stages) : options_(options), stages_(stages) {}

  bool update(const Tensors& weights, const Tensors& gradients, const Closure& closure) override {
    const at::Tensor start = joined(weights);
    std::deque<Pair> history = history_;
    at::Tensor gradient = joined(gradients);
    for (int iteration = 1;; ++iteration) {
      const at::Tensor move = direction(gradient, history).mul_(options_.rate);
      // Where the loss is nearly linear, the curvature asks for a move far beyond where it was measured.
      move.div_(total(move.dot(move)).sqrt().div(options_.max_move).clamp_min(1));
      at::_foreach_add_(weights, at::unflatten_dense_tensors(move, weights));
      if (iteration == options_.iterations) break;
      const Tensors* next = closure();
      if (next == nullptr) {
        at::_foreach_copy_(weights, at::unflatten_dense_tensors(start, weights));
        return false;
      }
      const at::Tensor previous = std::exchange(gradient, joined(*next));
      remember(move, gradient.sub(previous), history);
    }
    history_ = std::move(history);
    return true;
  }

  Tensors state() const override { return {}; }

 private:
  struct Pair {
    at::Tensor move;
    at::Tensor change;  ///< Of the gradient, over that move.
    double curvature;   ///< Their product.
  };

  static at::Tensor joined(Tensors tensors) {
    for (at::Tensor& tensor : tensors) tensor = tensor.reshape(-1);
    return at::cat(tensors);
  }

  /// Of a sum over this rank's weights, the sum over the model's.
  at::Tensor total(const at::Tensor& part) const {
    if (stages_ != nullptr) stages_->allreduce(part.view(1), Combine::sum, std::nullopt)(Waiter::training);
    return part;
  }

  void remember(const at::Tensor& move, const at::Tensor& change, std::deque<Pair>& history) const {
    constexpr double kLeastCurvature = 1e-10;
    const auto curvature = total(move.dot(change)).item<double>();
    if (curvature > kLeastCurvature) history.push_back({move, change, curvature});
    if (std::ssize(history) > options_.history) history.pop_front();
  }

  /// The two-loop recursion. With nothing to go by, a short move down the gradient.
  at::Tensor direction(const at::Tensor& gradient, const std::deque<Pair>& history) const {
    at::Tensor result = gradient.neg();
    if (history.empty()) return result.div_(total(gradient.abs().sum()).clamp_min(1));
    Tensors shares(history.size());
    for (std::size_t i = history.size(); i-- > 0;) {
      shares[i] = total(history[i].move.dot(result)).div(history[i].curvature);
      result.addcmul_(history[i].change, shares[i], -1);
    }
    const Pair& newest = history.back();
    result.div_(total(newest.change.dot(newest.change)).div(newest.curvature));
    for (std::size_t i = 0; i < history.size(); ++i) {
      const at::Tensor back = total(history[i].change.dot(result)).div(history[i].curvature);
      result.addcmul_(history[i].move, shares[i].sub(back));
    }
    return result;
  }

  OptimizerOptions options_;
  Group* stages_;
  std::deque<Pair> history_;
};

}  // namespace ampscope::trainer
