// Devices, and their streams' timelines: what the stand-ins for CUDA's libraries share.
#pragma once

#include <cuda_runtime_api.h>

#include <functional>
#include <map>
#include <mutex>
#include <vector>

#include "cupti.hpp"

namespace null_device {

/// Guards every stream, event and block of memory.
std::recursive_mutex& device_mutex();

/// Starts CUDA, if this is the first call.
int device_count();
int& current_device();
bool has_context(int device);
void open_context(int device);

/// Sets this thread's last error, and says why on stderr.
cudaError_t fail(cudaError_t error, const char* why);
cudaError_t& last_error();

/// CUDA does not work in a process that was forked after it had started.
bool is_forked();
#define REFUSE_IF_FORKED()      \
  if (null_device::is_forked()) \
  return null_device::fail(cudaErrorInitializationError, "CUDA was called in a forked child")

/// Adds to what null_device_count() gives a job.
void count(const char* name);

/// For each stream, the last of its accesses to memory that is known to have ended.
using VectorClock = std::map<std::uint32_t, long>;

/// The moment at which some work on the device will have ended.
struct Completion {
  Time time = 0;
  VectorClock accesses;
  /// What must end first, and has no end yet: collectives that wait for a peer, and work behind them.
  std::vector<std::shared_ptr<const cupti::Times>> pending;

  /// Makes this no earlier than `other`.
  void follow(const Completion& other);
  /// Whether `time` is known by now.
  bool settle();
};

struct Work : cupti::Work {
  Time duration = 0;
};
Work kernel(const char* name);

struct Graph {
  std::uint32_t id = 0;
  std::vector<Work> nodes;
};

struct Stream {
  int device = 0;
  std::uint32_t id = 0;
  int priority = 0;
  Completion tail;
  Graph* capture = nullptr;
};

Stream& stream_of(cudaStream_t handle);
cudaStream_t make_stream(int priority);
std::vector<Stream*>& streams();

/// Blocks until `is_met`, which is called with the device locked. That is for ever if a peer never comes.
void wait_until(const std::function<bool()>& is_met);

struct Launches {
  long kernels = 0;
  cudaStream_t last_stream = nullptr;
};
Launches& launches_of_this_thread();

/// One CUDA call: counted by its name, and shown to CUPTI's client.
class Call : public cupti::ApiCall {
 public:
  Call(const char* name, CUpti_CallbackDomain domain, CUpti_CallbackId id);

  /// Queues the work behind what the stream holds, or adds it to the graph that is being captured. It
  /// waits only while the stream's queue is full.
  cudaError_t enqueue(cudaStream_t stream, Work work) const;
};

#define RUNTIME_CALL(name, version)                                \
  REFUSE_IF_FORKED();                                              \
  const null_device::Call call(#name, CUPTI_CB_DOMAIN_RUNTIME_API, \
                               CUPTI_RUNTIME_TRACE_CBID_##name##_##version)
#define DRIVER_CALL(name) \
  const null_device::Call call(#name, CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_DRIVER_TRACE_CBID_##name)

/// Fills one of a function's results, which the caller may have left out.
template <typename Target, typename Value>
cudaError_t give(Target* target, Value value) {
  if (target != nullptr) *target = static_cast<Target>(value);
  return cudaSuccess;
}

/// Device addresses fault when the host touches them. This is where their bytes are; others are unchanged.
char* host_view(const void* address);

}  // namespace null_device
