#pragma once

#include <ATen/ops/flatten_dense_tensors.h>
#include <ATen/ops/unflatten_dense_tensors.h>
#include <c10/core/Event.h>
#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <numeric>

#include "instrumented_trainer/reduction/transfer.hpp"

namespace ampscope::trainer {

using Indices = std::vector<std::size_t>;

/// The gradients of some parameters of one dtype, copied into a buffer and on their way.
class Bucket {
 public:
  Bucket(const std::vector<at::Tensor>& parameters, const Indices& members, const ReductionOptions& options,
         Group& group, int index)
      : retain_(options.retain_buffers) {
    for (const std::size_t member : members) {
      parameters_.push_back(parameters[member]);
      gradients_.push_back(parameters[member].grad());
    }
    // A lone gradient is reduced where it lies: flattening makes a view of it.
    transfer_.emplace(at::flatten_dense_tensors(gradients_), options, group, index);
  }

  /// Waits, and gives the parameters their reduced gradients.
  void finish(Waiter waiter) {
    if (!transfer_) return;
    const auto reduced = at::unflatten_dense_tensors(transfer_->finish(waiter), gradients_);
    transfer_.reset();
    for (std::size_t i = 0; i < reduced.size(); ++i) {
      if (retain_) {
        parameters_[i].mutable_grad() = reduced[i];
      } else if (!reduced[i].is_alias_of(gradients_[i])) {
        gradients_[i].copy_(reduced[i]);
      }
    }
  }

 private:
  bool retain_;
  std::vector<at::Tensor> parameters_;
  /// Held until the bucket goes, or the allocator could reuse one that a side stream has yet to read.
  std::vector<at::Tensor> gradients_;
  std::optional<Transfer> transfer_;
};

/// A CUDA stream beside the one that computes. On a CPU it does nothing.
class SideStream {
 public:
  explicit SideStream(at::Device device) {
    if (device.is_cuda()) stream_ = c10::impl::VirtualGuardImpl(at::kCUDA).getStreamFromGlobalPool(device);
  }

  /// Makes it this thread's current stream while the result lives.
  [[nodiscard]] c10::OptionalStreamGuard enter() const { return c10::OptionalStreamGuard(stream_); }

  /// Its later work starts after all that the current stream holds now.
  void follow_current() const {
    if (stream_) order(current(), *stream_);
  }

  /// The current stream's later work starts after all that it holds now.
  void join() const {
    if (stream_) order(*stream_, current());
  }

 private:
  c10::Stream current() const { return c10::impl::VirtualGuardImpl(at::kCUDA).getStream(stream_->device()); }

  static void order(c10::Stream earlier, c10::Stream later) {
    c10::Event event(at::kCUDA);
    event.record(earlier);
    event.block(later);
  }

  std::optional<c10::Stream> stream_;
};

/// The parameters `members`, or all of them, in one list for each dtype.
inline std::vector<Indices> split_by_dtype(const std::vector<at::Tensor>& parameters,
                                           std::optional<Indices> members = std::nullopt) {
  if (!members) {
    members.emplace(parameters.size());
    std::iota(members->begin(), members->end(), 0);
  }
  return group_by_dtype(*members, [&](std::size_t index) { return parameters[index]; });
}

}  // namespace ampscope::trainer
