// The part of NVML with which PyTorch's allocator lists a device's processes when it has run out of memory.
// PyTorch's wheels have no header for it.
#include <cstdint>
#include <cstdlib>
#include <cstring>

#include "capacity.hpp"

namespace {

constexpr int kNotSupported = 3;
constexpr int kInsufficientSize = 7;

/// nvmlProcessInfo_v1_t
struct ProcessInfo {
  unsigned pid;
  unsigned long long used;
};

}  // namespace

extern "C" {

int nvmlInit_v2() { return 0; }
int nvmlDeviceGetNvLinkRemoteDeviceType() { return kNotSupported; }
int nvmlDeviceGetNvLinkRemotePciInfo_v2() { return kNotSupported; }
int nvmlSystemGetCudaDriverVersion_v2() { return kNotSupported; }

/// A device's handle is its bus, which is its number plus one.
int nvmlDeviceGetHandleByPciBusId_v2(const char* id, std::intptr_t* handle) {
  *handle = std::strtol(std::strchr(id, ':') + 1, nullptr, 16);
  return 0;
}

int nvmlDeviceGetComputeRunningProcesses(std::intptr_t handle, unsigned* count, ProcessInfo* list) {
  const auto processes = null_device::processes_on(static_cast<int>(handle) - 1);
  const bool fits = processes.size() <= *count;
  *count = static_cast<unsigned>(processes.size());
  if (!fits) return kInsufficientSize;
  for (const null_device::ProcessMemory& each : processes)
    *list++ = {static_cast<unsigned>(each.pid), each.bytes};
  return 0;
}

}  // extern "C"
