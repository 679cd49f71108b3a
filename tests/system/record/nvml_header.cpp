// Compiles only if cli/machine/nvml_api.hpp agrees with NVIDIA's nvml.h. test_machine.py compiles it.
#include <nvml.h>

#include <cstddef>
#include <string_view>
#include <type_traits>

#include "cli/machine/nvml_api.hpp"

namespace ampscope::cli::nvml {

template <typename Ours, typename Theirs>
constexpr bool is_passed_alike() {
  if constexpr (std::is_same_v<Ours, void*>) {
    return std::is_same_v<Theirs, nvmlDevice_t> || std::is_same_v<Theirs, nvmlEventSet_t>;
  } else if constexpr (std::is_pointer_v<Ours> && std::is_pointer_v<Theirs>) {
    return is_passed_alike<std::remove_pointer_t<Ours>, std::remove_pointer_t<Theirs>>();
  } else {
    return std::is_same_v<Ours, Theirs> ||
           ((std::is_enum_v<Theirs> || std::is_class_v<Theirs>) && sizeof(Ours) == sizeof(Theirs));
  }
}

template <typename... Ours, typename... Theirs>
constexpr bool agrees(Function<Ours...> /*ours*/, nvmlReturn_t (* /*theirs*/)(Theirs...)) {
  return (is_passed_alike<Ours, Theirs>() && ...);
}

#define SAME(ours, theirs) static_assert(std::string_view((ours).name) == #theirs && agrees(ours, theirs))
SAME(kInit, nvmlInit_v2);
SAME(kCount, nvmlDeviceGetCount_v2);
SAME(kByIndex, nvmlDeviceGetHandleByIndex_v2);
SAME(kByUuid, nvmlDeviceGetHandleByUUID);
SAME(kIndex, nvmlDeviceGetIndex);
SAME(kReasons, nvmlDeviceGetCurrentClocksEventReasons);
SAME(kThrottleReasons, nvmlDeviceGetCurrentClocksThrottleReasons);
SAME(kClock, nvmlDeviceGetClockInfo);
SAME(kPowerLimit, nvmlDeviceGetEnforcedPowerLimit);
SAME(kPcieWidth, nvmlDeviceGetCurrPcieLinkWidth);
SAME(kEccErrors, nvmlDeviceGetTotalEccErrors);
SAME(kProcesses, nvmlDeviceGetComputeRunningProcesses_v3);
SAME(kProcessUse, nvmlDeviceGetProcessUtilization);
SAME(kCreateEvents, nvmlEventSetCreate);
SAME(kRegisterEvents, nvmlDeviceRegisterEvents);
SAME(kWaitForEvent, nvmlEventSetWait_v2);
SAME(kFreeEvents, nvmlEventSetFree);

static_assert(kSuccess == NVML_SUCCESS && kGpuIsLost == NVML_ERROR_GPU_IS_LOST && kSmClock == NVML_CLOCK_SM);
static_assert(kUncorrected == NVML_MEMORY_ERROR_TYPE_UNCORRECTED &&
              kSinceTheDriverLoaded == NVML_VOLATILE_ECC);
static_assert(kXidEvents == nvmlEventTypeXidCriticalError && kIdle == nvmlClocksEventReasonGpuIdle);
static_assert(kClockSetting == nvmlClocksEventReasonApplicationsClocksSetting);
static_assert(kPowerCap == nvmlClocksEventReasonSwPowerCap);
static_assert(kHardwareSlowdown == nvmlClocksThrottleReasonHwSlowdown);
static_assert(kSoftwareThermal == nvmlClocksEventReasonSwThermalSlowdown);
static_assert(kHardwareThermal == nvmlClocksThrottleReasonHwThermalSlowdown);
static_assert(kPowerBrake == nvmlClocksThrottleReasonHwPowerBrakeSlowdown);
static_assert(offsetof(ProcessInfo, pid) == offsetof(nvmlProcessInfo_t, pid));
static_assert(offsetof(ProcessInfo, memory) == offsetof(nvmlProcessInfo_t, usedGpuMemory));
static_assert(kNotFound == NVML_ERROR_NOT_FOUND);
static_assert(offsetof(ProcessUse, pid) == offsetof(nvmlProcessUtilizationSample_t, pid));
static_assert(offsetof(ProcessUse, microsecond) == offsetof(nvmlProcessUtilizationSample_t, timeStamp));
static_assert(offsetof(ProcessUse, compute) == offsetof(nvmlProcessUtilizationSample_t, smUtil));
static_assert(offsetof(Event, data) == offsetof(nvmlEventData_t, eventData));

}  // namespace ampscope::cli::nvml
