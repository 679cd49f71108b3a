// Work runs at once on the null device, so a missing wait between streams changes no number. With
// NULL_DEVICE_RACES=1, vector clocks find it instead.
#pragma once

#include "device.hpp"

namespace null_device {

enum class Access { reads, writes };

/// The stream's latest work, called `name`, touches these bytes.
void touch(cudaStream_t stream, const void* address, std::size_t bytes, Access access, const char* name);

/// The host has waited for this, so all that it launches from now on comes later.
void host_has_seen(const Completion& completion);

}  // namespace null_device
