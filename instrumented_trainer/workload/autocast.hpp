#pragma once

#include <c10/core/DeviceType.h>
#include <c10/core/ScalarType.h>

#include <optional>

// From ATen/autocast_mode.h, which would bring in every operator of ATen.
namespace at::autocast {
TORCH_API bool is_autocast_enabled(at::DeviceType device_type);
TORCH_API void set_autocast_enabled(at::DeviceType device_type, bool enabled);
TORCH_API at::ScalarType get_autocast_dtype(at::DeviceType device_type);
TORCH_API void set_autocast_dtype(at::DeviceType device_type, at::ScalarType dtype);
TORCH_API void clear_cache();
}  // namespace at::autocast

namespace ampscope::trainer {

/// Turns autocast on for a scope, if it is given a type. It does not nest.
class Autocast {
 public:
  Autocast(at::DeviceType device, std::optional<at::ScalarType> type) : device_(device) {
    if (type) at::autocast::set_autocast_dtype(device_, *type);
    at::autocast::set_autocast_enabled(device_, type.has_value());
  }
  Autocast(const Autocast&) = delete;
  Autocast& operator=(const Autocast&) = delete;
  ~Autocast() {
    at::autocast::set_autocast_enabled(device_, false);
    at::autocast::clear_cache();
  }

  static std::optional<at::ScalarType> current_type(at::DeviceType device) {
    if (!at::autocast::is_autocast_enabled(device)) return std::nullopt;
    return at::autocast::get_autocast_dtype(device);
  }

 private:
  at::DeviceType device_;
};

}  // namespace ampscope::trainer
