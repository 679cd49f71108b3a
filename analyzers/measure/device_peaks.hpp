#pragma once

#include <optional>
#include <string_view>

namespace ampscope {

/// The maker's figures for dense matrix products, in TFLOPS.
struct DevicePeaks {
  double half = 0;  ///< fp16 and bf16.
  std::optional<double> tf32;
  double fp32 = 0;
};

/// By the name that CUDA or ROCm gives the device.
std::optional<DevicePeaks> peaks_of(std::string_view device_name);

/// Whether it multiplies matrices several times faster in a type narrower than fp32.
bool has_tensor_cores(std::string_view device_name);

}  // namespace ampscope
