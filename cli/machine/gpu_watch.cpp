#include "cli/machine/gpu_watch.hpp"

#include <algorithm>
#include <utility>
#include <vector>

#include "analyzers/endings/messages.hpp"
#include "cli/process/shared_library.hpp"

namespace ampscope::cli {
namespace {

constexpr unsigned kBusyPercent = 5;

template <typename... Parameters>
int call(nvml::Function<Parameters...> function, std::type_identity_t<Parameters>... arguments) {
  static const SharedLibrary kNvml(nvml::kLibrary);
  return kNvml.call(function.name, arguments...);
}

std::optional<std::int64_t> number_of(nvml::Function<nvml::Device, unsigned*> function, nvml::Device device) {
  unsigned number = 0;
  return call(function, device, &number) == nvml::kSuccess ? std::optional(number) : std::nullopt;
}

std::optional<std::vector<nvml::ProcessInfo>> processes_on(nvml::Device device) {
  unsigned count = 256;
  std::vector<nvml::ProcessInfo> processes(count);
  if (call(nvml::kProcesses, device, &count, processes.data()) != nvml::kSuccess) return std::nullopt;
  processes.resize(std::min<std::size_t>(count, processes.size()));
  return processes;
}

nvml::Device fullest_device_of(std::int64_t pid) {
  nvml::Device fullest = nullptr;
  unsigned long long most = 0;
  unsigned count = 0;
  call(nvml::kCount, &count);
  for (unsigned index = 0; index < count; ++index) {
    nvml::Device device = nullptr;
    if (call(nvml::kByIndex, index, &device) != nvml::kSuccess) continue;
    for (const nvml::ProcessInfo& each : processes_on(device).value_or(std::vector<nvml::ProcessInfo>())) {
      if (each.pid != pid || each.memory <= most) continue;
      most = each.memory;
      fullest = device;
    }
  }
  return fullest;
}

/// In a container NVML may give the host's pids. One of those is then the rank's own.
bool has_stranger(const std::set<std::int64_t>& pids, const std::set<std::int64_t>& job) {
  const auto own = std::ranges::count_if(pids, [&job](std::int64_t pid) { return job.contains(pid); });
  return std::ssize(pids) > std::max<std::ptrdiff_t>(own, 1);
}

}  // namespace

std::unique_ptr<GpuWatch> GpuWatch::find(const std::string& uuid, std::int64_t pid) {
  static const bool kHasNvml = call(nvml::kInit) == nvml::kSuccess;
  if (!kHasNvml) return nullptr;
  nvml::Device device = nullptr;
  if (uuid.empty() || call(nvml::kByUuid, uuid.c_str(), &device) != nvml::kSuccess)
    device = fullest_device_of(pid);
  return device != nullptr ? std::make_unique<GpuWatch>(device) : nullptr;
}

GpuWatch::GpuWatch(nvml::Device device)
    : device_(device), index_(number_of(nvml::kIndex, device)), ecc_errors_(ecc_errors()) {
  if (call(nvml::kCreateEvents, &events_) != nvml::kSuccess) events_ = nullptr;
  if (events_ != nullptr && call(nvml::kRegisterEvents, device, nvml::kXidEvents, events_) != nvml::kSuccess)
    call(nvml::kFreeEvents, std::exchange(events_, nullptr));
}

GpuWatch::~GpuWatch() {
  if (events_ != nullptr) call(nvml::kFreeEvents, events_);
}

std::optional<std::int64_t> GpuWatch::ecc_errors() const {
  unsigned long long count = 0;
  if (call(nvml::kEccErrors, device_, nvml::kUncorrected, nvml::kSinceTheDriverLoaded, &count) !=
      nvml::kSuccess)
    return std::nullopt;
  return static_cast<std::int64_t>(count);
}

/// A fault of the hardware comes with others that only follow from it.
std::optional<std::int64_t> GpuWatch::take_xid() const {
  constexpr int kMostEvents = 64;
  const auto is_hardware = [](std::int64_t xid) { return is_hardware_xid(static_cast<double>(xid)); };
  std::optional<std::int64_t> xid;
  nvml::Event event;
  for (int taken = 0; events_ != nullptr && taken < kMostEvents; ++taken) {
    if (call(nvml::kWaitForEvent, events_, &event, 0) != nvml::kSuccess) break;
    const auto number = static_cast<std::int64_t>(event.data);
    if (!xid || (is_hardware(number) && !is_hardware(*xid))) xid = number;
  }
  return xid;
}

/// Those that computed since the last call. Nothing where NVML cannot tell, as under MIG.
std::optional<std::set<std::int64_t>> GpuWatch::take_busy_pids() {
  // The call fails unless there is room for all that the driver keeps.
  unsigned count = 4096;
  std::vector<nvml::ProcessUse> uses(count);
  const int status = call(nvml::kProcessUse, device_, uses.data(), &count, use_seen_until_);
  if (status != nvml::kSuccess && status != nvml::kNotFound) return std::nullopt;
  uses.resize(status == nvml::kSuccess ? std::min<std::size_t>(count, uses.size()) : 0);
  std::set<std::int64_t> pids;
  for (const nvml::ProcessUse& use : uses) {
    // Some drivers fill the rest of the list with figures far above 100.
    if (use.compute > 100) continue;
    use_seen_until_ = std::max(use_seen_until_, use.microsecond);
    if (use.compute >= kBusyPercent) pids.insert(use.pid);
  }
  return pids;
}

/// A process that only holds memory on the GPU, such as an open notebook, does not slow the job.
std::optional<bool> GpuWatch::is_shared(const std::set<std::int64_t>& job) {
  const auto processes = processes_on(device_);
  if (!processes) return std::nullopt;
  std::set<std::int64_t> present;
  for (const nvml::ProcessInfo& each : *processes) present.insert(each.pid);
  if (!has_stranger(present, job)) return false;
  const auto busy = take_busy_pids();
  return busy ? std::optional(has_stranger(*busy, job)) : std::nullopt;
}

void GpuWatch::fill(MachineSample& sample, const std::set<std::int64_t>& job) {
  const std::int64_t length = sample.end - sample.start;
  sample.gpu = index_;
  sample.xid = take_xid();
  nvml::Mask reasons = 0;
  int status = call(nvml::kReasons, device_, &reasons);
  if (status < 0) status = call(nvml::kThrottleReasons, device_, &reasons);
  if (status == nvml::kGpuIsLost) sample.gpu_lost = 1;
  if (status == nvml::kSuccess) {
    const auto time_with = [&](nvml::Mask any) { return (reasons & any) != 0 ? length : 0; };
    sample.gpu_hot = time_with(nvml::kSoftwareThermal | nvml::kHardwareThermal);
    // Heat sets the bit of a hardware slowdown too.
    sample.gpu_braked = sample.gpu_hot > 0 ? 0 : time_with(nvml::kHardwareSlowdown | nvml::kPowerBrake);
    sample.gpu_locked = time_with(nvml::kClockSetting);
    sample.gpu_capped = time_with(nvml::kPowerCap);
  }
  if (unsigned clock = 0;
      (reasons & nvml::kIdle) == 0 && call(nvml::kClock, device_, nvml::kSmClock, &clock) == nvml::kSuccess)
    sample.gpu_clock = clock;
  sample.power_limit = number_of(nvml::kPowerLimit, device_);
  sample.pcie_width = number_of(nvml::kPcieWidth, device_);
  if (const auto shared = is_shared(job)) sample.gpu_shared = *shared ? length : 0;
  const std::optional<std::int64_t> before = std::exchange(ecc_errors_, ecc_errors());
  if (before && ecc_errors_ >= before) sample.ecc_errors = *ecc_errors_ - *before;
}

}  // namespace ampscope::cli
