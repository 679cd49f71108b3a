#pragma once

#include "instrumented_trainer/distributed/cluster.hpp"

namespace ampscope::trainer {

inline at::ScalarType wire_type(const at::Tensor& gradient, const ReductionOptions& options) {
  return options.comm_dtype ? scalar_type_of(*options.comm_dtype) : gradient.scalar_type();
}

inline std::int64_t wire_bytes(const at::Tensor& gradient, const ReductionOptions& options) {
  return gradient.numel() * static_cast<std::int64_t>(c10::elementSize(wire_type(gradient, options)));
}

/// The allreduce of one flat buffer of gradients, with the arithmetic around it that all strategies share:
/// divide, convert, sum, convert back, multiply. Scaling happens in fp32 when either side of the cast is.
class Transfer {
 public:
  Transfer(at::Tensor buffer, const ReductionOptions& options, Group& group, int bucket)
      : buffer_(std::move(buffer)) {
    const double divisor = options.divisor(group.size());
    const at::ScalarType type = wire_type(buffer_, options);
    multiplier_ = options.average ? divisor / group.size() : 1;
    if (type == at::kFloat) {
      wire_ = scaled(buffer_.to(type), 1 / divisor);
    } else {
      wire_ = scaled(buffer_, 1 / divisor).to(type);
    }
    pending_ = group.allreduce(wire_, Combine::sum, bucket);
  }

  /// Waits, and returns the buffer with the result in it. Call it once.
  at::Tensor finish(Waiter waiter) {
    pending_(waiter);
    if (wire_.scalar_type() == at::kFloat) scaled(wire_, std::exchange(multiplier_, 1));
    if (!wire_.is_same(buffer_)) buffer_.copy_(wire_);
    return scaled(buffer_, multiplier_);
  }

 private:
  /// In place.
  static at::Tensor scaled(at::Tensor tensor, double factor) {
    if (factor != 1) tensor.mul_(factor);
    return tensor;
  }

  at::Tensor buffer_;
  at::Tensor wire_;
  double multiplier_;
  Pending pending_;
};

}  // namespace ampscope::trainer
