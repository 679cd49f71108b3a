#pragma once

#include <ATen/core/Tensor.h>
#include <c10/core/Event.h>
#include <c10/core/impl/VirtualGuardImpl.h>

#include <numeric>
#include <optional>

namespace ampscope::trainer {

/// A vector on its way from the device.
class Readback {
 public:
  explicit Readback(const at::Tensor& vector)
      : values_(vector.to(at::kCPU, at::kFloat, /*non_blocking=*/true)) {
    if (vector.is_cuda())
      copied_.emplace(at::kCUDA).record(c10::impl::VirtualGuardImpl(at::kCUDA).getStream(vector.device()));
  }

  bool arrived() const { return !copied_ || copied_->query(); }

  /// This waits if need be.
  double operator[](std::size_t index) const {
    if (!arrived()) copied_->synchronize();
    return values_.const_data_ptr<float>()[index];
  }

 private:
  at::Tensor values_;
  std::optional<c10::Event> copied_;
};

/// About so many elements, at a stride that falls on every column in turn.
inline at::Tensor spread_sample(const at::Tensor& tensor, std::int64_t most) {
  std::int64_t stride = std::max<std::int64_t>(1, tensor.numel() / most);
  while (std::gcd(stride, tensor.numel()) > 1) ++stride;
  return tensor.detach().reshape(-1).slice(0, 0, tensor.numel(), stride);
}

inline std::string_view dtype_name(at::ScalarType type) {
  return type == at::kHalf ? "fp16" : type == at::kBFloat16 ? "bf16" : "fp32";
}

}  // namespace ampscope::trainer
