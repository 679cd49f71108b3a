// The device's side of CUPTI: what the null device, or a job that scripts a GPU, tells a profiler.
#pragma once

#include <cupti.h>

#include <atomic>
#include <memory>

#include "basics.hpp"

namespace null_device::cupti {

struct Behaviour {
  std::uint32_t version = CUPTI_API_VERSION;
  std::size_t records_a_buffer = 4096;
  /// Every buffer is kept, as behind a kernel that has not ended, until a forced flush.
  bool withholds = false;
  /// From r610, tools can share a CUPTI of 13.3 or later.
  bool driver_shares = true;
};
/// To be changed before any tool attaches.
Behaviour& behaviour();

/// A CUDA call of this thread, for as long as it lives.
class ApiCall {
 public:
  ApiCall(CUpti_CallbackDomain domain, CUpti_CallbackId id);
  ApiCall(const ApiCall&) = delete;
  ApiCall& operator=(const ApiCall&) = delete;
  ~ApiCall();

  std::uint32_t correlation() const { return correlation_; }

 private:
  CUpti_CallbackDomain domain_;
  CUpti_CallbackId id_;
  std::uint32_t correlation_;
  std::uint64_t start_;
};

struct Work {
  CUpti_ActivityKind kind = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL;
  const char* name = "";
  std::size_t bytes = 0;
  CUpti_ActivityMemcpyKind direction = CUPTI_ACTIVITY_MEMCPY_KIND_UNKNOWN;
  std::uint32_t device = 0;
  std::uint32_t stream = 0;
  std::uint32_t correlation = 0;
  std::uint32_t graph = 0;
};

/// When work runs. For a collective that is not known at its launch.
struct Times {
  std::atomic<Time> start = kNever;
  std::atomic<Time> end = kNever;
};

/// The record holds its buffer back until the work has ended.
void trace(const Work& work, const std::shared_ptr<const Times>& times);
void trace(const Work& work, Time start, Time end);

/// Whether a tool would get the record of a kernel.
bool traces_kernels();

/// Hands the full buffers over from the calling thread, as CUPTI's own thread does.
void deliver_full_buffers();

/// As if the job had made many calls that nobody recorded.
void skip_to_correlation(std::uint32_t next);

/// As if someone had set the machine's clock.
void step_wall_clock(Time by);

void lose_records(std::size_t count);

/// How many kinds of activity and callbacks are enabled.
std::size_t switches_on();

using SharedRequest = void (*)(std::uint8_t** buffer, std::size_t* size, std::size_t* most_records,
                               void* info);
using SharedComplete = void (*)(std::uint8_t* buffer, std::size_t size, std::size_t used, void* info);
extern "C" CUptiResult cuptiActivityRegisterCallbacks_v2(CUpti_SubscriberHandle handle, SharedRequest request,
                                                         SharedComplete complete);
extern "C" CUptiResult cuptiActivityEnable_v2(CUpti_SubscriberHandle handle, CUpti_ActivityKind kind,
                                              void* fields);

/// Does what the driver does as it starts: calls the tool that CUDA_INJECTION64_PATH names.
void load_injection();

}  // namespace null_device::cupti
