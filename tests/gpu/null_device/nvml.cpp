// The part of NVML with which PyTorch's allocator lists a device's processes when it has run out of memory,
// and the part with which `record` samples a GPU. PyTorch's wheels have no header for it.
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <string>

#include "basics.hpp"
#include "capacity.hpp"

namespace {

constexpr int kNotSupported = 3;
constexpr int kNotFound = 6;
constexpr int kInsufficientSize = 7;
constexpr int kTimeout = 10;

/// nvmlProcessInfo_v1_t
struct ProcessInfo {
  unsigned pid;
  unsigned long long used;
};

/// nvmlProcessInfo_t
struct LaterProcessInfo {
  unsigned pid;
  unsigned long long used;
  unsigned instances[2];
};

/// nvmlProcessUtilizationSample_t
struct ProcessUse {
  unsigned pid;
  unsigned long long time;
  unsigned percents[4];
};

/// nvmlEventData_t
struct Event {
  std::intptr_t device;
  unsigned long long type;
  unsigned long long data;
  unsigned instances[2];
};

struct EventSet {
  std::intptr_t device = 0;
  unsigned long long last_xid = 0;
};

/// A test makes device N sick with lines of a name and a number, in the file null-device-gpu-N in TMPDIR.
template <typename Number>
int read_state(std::intptr_t handle, const char* name, Number healthy, Number* value) {
  std::ifstream file(std::filesystem::temp_directory_path() /
                     ("null-device-gpu-" + std::to_string(handle - 1)));
  *value = healthy;
  Number number = 0;
  for (std::string key; file >> key >> number;) {
    if (key == name) *value = number;
  }
  return 0;
}

/// The state `stranger` puts a process with this pid on the device, and says how busy it is in percent.
constexpr int kStranger = 1;

int strangers_percent(std::intptr_t handle) {
  int percent = 0;
  read_state(handle, "stranger", -1, &percent);
  return percent;
}

template <typename Info>
int list_processes(std::intptr_t handle, unsigned* count, Info* list) {
  auto processes = null_device::processes_on(static_cast<int>(handle) - 1);
  if (strangers_percent(handle) >= 0) processes.push_back({.pid = kStranger, .bytes = 1});
  const bool fits = processes.size() <= *count;
  *count = static_cast<unsigned>(processes.size());
  if (!fits) return kInsufficientSize;
  for (const null_device::ProcessMemory& each : processes)
    *list++ = {.pid = static_cast<unsigned>(each.pid), .used = each.bytes};
  return 0;
}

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
  return list_processes(handle, count, list);
}

int nvmlDeviceGetComputeRunningProcesses_v3(std::intptr_t handle, unsigned* count, LaterProcessInfo* list) {
  return list_processes(handle, count, list);
}

int nvmlDeviceGetProcessUtilization(std::intptr_t handle, ProcessUse* list, unsigned* count,
                                    unsigned long long since) {
  const auto processes = null_device::processes_on(static_cast<int>(handle) - 1);
  if (processes.size() >= *count) return kInsufficientSize;
  *count = 0;
  const auto add = [&](int pid, int percent) {
    if (percent > 0)
      list[(*count)++] = {static_cast<unsigned>(pid), since + 1, {static_cast<unsigned>(percent)}};
  };
  for (const null_device::ProcessMemory& each : processes) add(each.pid, 50);
  add(kStranger, strangers_percent(handle));
  return *count > 0 ? 0 : kNotFound;
}

int nvmlDeviceGetCount_v2(unsigned* count) {
  *count = null_device::kDevices;
  return 0;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, std::intptr_t* handle) {
  *handle = index + 1;
  return 0;
}

/// The second byte of a device's UUID is its number.
int nvmlDeviceGetHandleByUUID(const char* uuid, std::intptr_t* handle) {
  const std::string text = uuid;
  if (!text.starts_with("GPU-01") || text.size() != 40) return kNotFound;
  *handle = std::stoi(text.substr(6, 2), nullptr, 16) + 1;
  return 0;
}

int nvmlDeviceGetIndex(std::intptr_t handle, unsigned* index) {
  *index = static_cast<unsigned>(handle - 1);
  return 0;
}

int nvmlDeviceGetCurrentClocksEventReasons(std::intptr_t handle, unsigned long long* reasons) {
  return read_state(handle, "reasons", 0ULL, reasons);
}

int nvmlDeviceGetClockInfo(std::intptr_t handle, int /*clock*/, unsigned* megahertz) {
  return read_state(handle, "clock", 1980U, megahertz);
}

int nvmlDeviceGetEnforcedPowerLimit(std::intptr_t handle, unsigned* milliwatts) {
  return read_state(handle, "power_limit", 700'000U, milliwatts);
}

int nvmlDeviceGetCurrPcieLinkWidth(std::intptr_t handle, unsigned* width) {
  return read_state(handle, "pcie_width", 16U, width);
}

int nvmlDeviceGetTotalEccErrors(std::intptr_t handle, int /*kind*/, int /*counter*/,
                                unsigned long long* count) {
  return read_state(handle, "ecc_errors", 0ULL, count);
}

int nvmlEventSetCreate(EventSet** set) {
  *set = new EventSet;
  return 0;
}

int nvmlDeviceRegisterEvents(std::intptr_t handle, unsigned long long /*types*/, EventSet* set) {
  set->device = handle;
  return read_state(handle, "xid", 0ULL, &set->last_xid);
}

int nvmlEventSetWait_v2(EventSet* set, Event* event, unsigned /*milliseconds*/) {
  *event = {.device = set->device, .type = 8};
  read_state(set->device, "xid", 0ULL, &event->data);
  if (event->data == 0 || event->data == set->last_xid) return kTimeout;
  set->last_xid = event->data;
  return 0;
}

int nvmlEventSetFree(EventSet* set) {
  delete set;
  return 0;
}

}  // extern "C"
