// Time and settings, for every part of the null device.
#pragma once

#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <limits>

namespace null_device {

inline constexpr int kDevices = 4;
/// Every report on a run shows this name, so that nobody takes its times for measurements.
inline constexpr char kDeviceName[] = "Null device";

/// Nanoseconds on the monotonic clock, which all ranks share.
using Time = std::int64_t;
inline constexpr Time kNever = std::numeric_limits<Time>::max();

inline Time now() { return std::chrono::steady_clock::now().time_since_epoch().count(); }

/// A whole number from the environment.
inline long setting(const char* name, long otherwise) {
  const char* const text = std::getenv(name);
  return text != nullptr ? std::strtol(text, nullptr, 10) : otherwise;
}

/// The process's one `State`. It is never destroyed, and is made on first use, because PyTorch calls CUDA
/// from its own static constructors and destructors.
template <typename State>
State& immortal() {
  static auto* const state = new State();
  return *state;
}

}  // namespace null_device
