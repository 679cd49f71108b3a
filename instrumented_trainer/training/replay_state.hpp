#pragma once

#include <ATen/Context.h>

#include <mutex>

#include "instrumented_trainer/workload/workload.hpp"

namespace ampscope::trainer {

/// All that a forward pass changes: the generator that dropout draws from, and the model's buffers.
class ReplayState {
 public:
  ReplayState(const Model& model, at::Device device)
      : generator_(at::globalContext().defaultGenerator(device)) {
    for (const NamedTensor& buffer : model.buffers)
      buffers_.emplace_back(buffer.tensor, buffer.tensor.clone());
    const std::lock_guard lock(generator_.mutex());
    random_state_ = generator_.get_state();
  }

  void restore() {
    for (const auto& [buffer, saved] : buffers_) buffer.copy_(saved);
    const std::lock_guard lock(generator_.mutex());
    generator_.set_state(random_state_);
  }

 private:
  at::Generator generator_;
  at::Tensor random_state_;
  std::vector<std::pair<at::Tensor, at::Tensor>> buffers_;
};

}  // namespace ampscope::trainer
