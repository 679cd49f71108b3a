#pragma once

#include <ATen/ops/cat.h>
#include <ATen/ops/stack.h>

#include <ampscope/annotations.hpp>
#include <deque>

#include "instrumented_trainer/training/optimizer.hpp"
#include "instrumented_trainer/training/readback.hpp"

namespace ampscope::trainer {

/// Counts the weights that an update leaves as they were, in a sample of each parameter.
class WeightSamples {
 public:
  WeightSamples(const Model& model, const MasterWeights& masters) : model_(model), masters_(masters) {}

  /// Dense enough that each sample can stand for the steps around it. fp32 loses too little to look at often.
  bool is_due(std::int64_t step) const {
    if (masters_.weights().front().scalar_type() == at::kFloat) return step == 3;
    return (step >= 2 && step <= 7) || step == 9 || step == 20 || step == 50 ||
           (step > 0 && step % (step < 1000 ? 100 : 1000) == 0);
  }

  void before_update() {
    for (const NamedTensor& parameter : model_.parameters)
      before_.push_back(sample(parameter, masters_.weights()).clone());
  }

  void after_update(std::int64_t step) {
    const Tensors before = std::exchange(before_, {});
    Tensors counts;
    for (std::size_t index = 0; index < before.size(); ++index) {
      const NamedTensor& parameter = model_.parameters[index];
      const at::Tensor due = sample(parameter, masters_.gradients()).ne(0);
      counts.push_back(
          at::stack({due, due.logical_and(sample(parameter, masters_.weights()).eq(before[index]))}).sum(1));
    }
    if (!counts.empty()) waiting_.emplace_back(step, at::cat(counts));
  }

  void publish(bool waits) {
    for (; !waiting_.empty() && (waits || waiting_.front().second.arrived()); waiting_.pop_front()) {
      const auto& [step, counts] = waiting_.front();
      for (std::size_t index = 0; index < model_.parameters.size(); ++index) {
        const NamedTensor& parameter = model_.parameters[index];
        const at::Tensor weights = sample(parameter, masters_.weights());
        annotate::mark(annotate::Message("weight")
                           .field("step", step)
                           .field("name", parameter.name)
                           .field("dtype", dtype_name(weights.scalar_type()))
                           .field("elements", parameter.tensor.numel())
                           .field("sampled", weights.numel())
                           .field("due", std::llround(counts[2 * index]))
                           .field("unchanged", std::llround(counts[2 * index + 1])));
      }
    }
  }

 private:
  at::Tensor sample(const NamedTensor& parameter, const Tensors& list) const {
    constexpr std::int64_t kElements = 4096;
    return spread_sample(masters_.part_for(parameter.tensor, list), kElements);
  }

  const Model& model_;
  const MasterWeights& masters_;
  Tensors before_;
  std::deque<std::pair<std::int64_t, Readback>> waiting_;
};

}  // namespace ampscope::trainer
