#pragma once

#include <ATen/Context.h>

#include <mutex>

#include "instrumented_trainer/workload/workload.hpp"

namespace ampscope::trainer {

/// The generator that dropout draws from, as it was when this was made.
class RandomState {
 public:
  explicit RandomState(at::Device device) : generator_(at::globalContext().defaultGenerator(device)) {
    const std::lock_guard lock(generator_.mutex());
    state_ = generator_.get_state();
  }

  void restore() {
    const std::lock_guard lock(generator_.mutex());
    generator_.set_state(state_);
  }

 private:
  at::Generator generator_;
  at::Tensor state_;
};

/// All that a forward pass changes: the random state, and the model's buffers.
class ReplayState {
 public:
  ReplayState(const Model& model, at::Device device) : random_(device) {
    for (const NamedTensor& buffer : model.buffers) {
      buffers_.push_back(buffer.tensor);
      saved_.push_back(buffer.tensor.clone());
    }
  }

  void restore() {
    for (std::size_t i = 0; i < buffers_.size(); ++i) buffers_[i].copy_(saved_[i]);
    random_.restore();
  }

 private:
  RandomState random_;
  Tensors buffers_;
  Tensors saved_;
};

}  // namespace ampscope::trainer
