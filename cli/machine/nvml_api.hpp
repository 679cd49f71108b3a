// The part of NVML that we call. Building needs no NVML, so these follow nvml.h of API 13, and
// tests/system/record/nvml_header.cpp holds them against it.
#pragma once

namespace ampscope::cli::nvml {

inline constexpr const char* kLibrary = "libnvidia-ml.so.1";

using Device = void*;
using EventSet = void*;
using Mask = unsigned long long;

inline constexpr int kSuccess = 0;
inline constexpr int kNotFound = 6;
inline constexpr int kGpuIsLost = 15;

inline constexpr int kSmClock = 1;
inline constexpr int kUncorrected = 1;
inline constexpr int kSinceTheDriverLoaded = 0;
inline constexpr Mask kXidEvents = 0x8;

// Why the clocks are below their highest.
inline constexpr Mask kIdle = 0x1;
inline constexpr Mask kClockSetting = 0x2;
inline constexpr Mask kPowerCap = 0x4;
inline constexpr Mask kHardwareSlowdown = 0x8;
inline constexpr Mask kSoftwareThermal = 0x20;
inline constexpr Mask kHardwareThermal = 0x40;
inline constexpr Mask kPowerBrake = 0x80;

struct ProcessInfo {
  unsigned pid = 0;
  unsigned long long memory = 0;
  unsigned gpu_instance = 0;
  unsigned compute_instance = 0;
};

/// In percent, since the time that was asked for.
struct ProcessUse {
  unsigned pid = 0;
  unsigned long long microsecond = 0;
  unsigned compute = 0;
  unsigned memory = 0;
  unsigned encoder = 0;
  unsigned decoder = 0;
};

struct Event {
  Device device = nullptr;
  Mask type = 0;
  unsigned long long data = 0;
  unsigned gpu_instance = 0;
  unsigned compute_instance = 0;
};

/// Each returns a status.
template <typename... Parameters>
struct Function {
  const char* name;
};

inline constexpr Function<> kInit{"nvmlInit_v2"};
inline constexpr Function<unsigned*> kCount{"nvmlDeviceGetCount_v2"};
inline constexpr Function<unsigned, Device*> kByIndex{"nvmlDeviceGetHandleByIndex_v2"};
inline constexpr Function<const char*, Device*> kByUuid{"nvmlDeviceGetHandleByUUID"};
inline constexpr Function<Device, unsigned*> kIndex{"nvmlDeviceGetIndex"};
inline constexpr Function<Device, Mask*> kReasons{"nvmlDeviceGetCurrentClocksEventReasons"};
/// Its name in older drivers.
inline constexpr Function<Device, Mask*> kThrottleReasons{"nvmlDeviceGetCurrentClocksThrottleReasons"};
inline constexpr Function<Device, int, unsigned*> kClock{"nvmlDeviceGetClockInfo"};
inline constexpr Function<Device, unsigned*> kPowerLimit{"nvmlDeviceGetEnforcedPowerLimit"};
inline constexpr Function<Device, unsigned*> kPcieWidth{"nvmlDeviceGetCurrPcieLinkWidth"};
inline constexpr Function<Device, int, int, unsigned long long*> kEccErrors{"nvmlDeviceGetTotalEccErrors"};
inline constexpr Function<Device, unsigned*, ProcessInfo*> kProcesses{
    "nvmlDeviceGetComputeRunningProcesses_v3"};
inline constexpr Function<Device, ProcessUse*, unsigned*, unsigned long long> kProcessUse{
    "nvmlDeviceGetProcessUtilization"};
inline constexpr Function<EventSet*> kCreateEvents{"nvmlEventSetCreate"};
inline constexpr Function<Device, Mask, EventSet> kRegisterEvents{"nvmlDeviceRegisterEvents"};
inline constexpr Function<EventSet, Event*, unsigned> kWaitForEvent{"nvmlEventSetWait_v2"};
inline constexpr Function<EventSet> kFreeEvents{"nvmlEventSetFree"};

}  // namespace ampscope::cli::nvml
