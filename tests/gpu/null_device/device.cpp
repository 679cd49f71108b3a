#include "device.hpp"

#include <dlfcn.h>
#include <pthread.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <string>
#include <thread>

#include "backlog.hpp"

namespace null_device {
namespace {

struct State {
  std::recursive_mutex mutex;
  std::map<std::string, long> counts;
  std::vector<Stream*> streams;
  std::array<cudaStream_t, kDevices> default_streams{};
  std::array<std::atomic<bool>, kDevices> contexts{};
  std::atomic<bool> started = false;
  bool forked = false;
};
State& state() { return immortal<State>(); }

void load_arithmetic() {
  const char* const path = std::getenv("NULL_DEVICE_ARITHMETIC");
  const bool has_torch = ::dlopen("libtorch_cuda.so", RTLD_LAZY | RTLD_NOLOAD) != nullptr;
  if (path == nullptr || *path == '\0' || !has_torch || ::dlopen(path, RTLD_NOW) != nullptr) return;
  std::fprintf(stderr, "null device: %s\n", ::dlerror());
  std::abort();
}

}  // namespace

std::recursive_mutex& device_mutex() { return state().mutex; }

int device_count() {
  if (!state().started.exchange(true)) {
    ::pthread_atfork(nullptr, nullptr, [] { state().forked = true; });
    cupti::load_injection();
    load_arithmetic();
  }
  return kDevices;
}

int& current_device() {
  thread_local int device = 0;
  return device;
}

bool has_context(int device) { return state().contexts.at(device); }
void open_context(int device) { state().contexts.at(device) = true; }
bool is_forked() { return state().forked; }

cudaError_t& last_error() {
  thread_local cudaError_t error = cudaSuccess;
  return error;
}

cudaError_t fail(cudaError_t error, const char* why) {
  std::fprintf(stderr, "null device: %s\n", why);
  last_error() = error;
  return error;
}

void count(const char* name) {
  const std::scoped_lock lock(device_mutex());
  ++state().counts[name];
}

/// For a job to read through ctypes: the calls of a function so far, its "kernels" or its "pageable_copies".
extern "C" long null_device_count(const char* name) {
  const std::scoped_lock lock(device_mutex());
  return state().counts[name];
}

void Completion::follow(const Completion& other) {
  time = std::max(time, other.time);
  for (const auto& [stream, tick] : other.accesses) accesses[stream] = std::max(accesses[stream], tick);
  for (const auto& work : other.pending) {
    if (std::ranges::count(pending, work) == 0) pending.push_back(work);
  }
}

bool Completion::settle() {
  std::erase_if(pending, [this](const auto& work) {
    const Time end = work->end;
    if (end != kNever) time = std::max(time, end);
    return end != kNever;
  });
  return pending.empty();
}

Work kernel(const char* name) {
  static const Time duration = 1000 * setting("NULL_DEVICE_KERNEL_US", 5);
  return {{.name = name}, duration};
}

std::vector<Stream*>& streams() { return state().streams; }

cudaStream_t make_stream(int priority) {
  constexpr std::uint32_t kFirstId = 7;
  const std::scoped_lock lock(device_mutex());
  open_context(current_device());
  const auto id = static_cast<std::uint32_t>(kFirstId + streams().size());
  return reinterpret_cast<cudaStream_t>(streams().emplace_back(new Stream{current_device(), id, priority}));
}

Stream& stream_of(cudaStream_t handle) {
  if (handle == nullptr || handle == cudaStreamLegacy || handle == cudaStreamPerThread) {
    const std::scoped_lock lock(device_mutex());
    cudaStream_t& own = state().default_streams.at(current_device());
    if (own == nullptr) own = make_stream(0);
    handle = own;
  }
  return *reinterpret_cast<Stream*>(handle);
}

void wait_until(const std::function<bool()>& is_met) {
  using std::chrono::microseconds;
  for (microseconds pause{20};; pause = std::min(pause + pause / 8, microseconds{2000})) {
    if (const std::scoped_lock lock(device_mutex()); is_met()) return;
    std::this_thread::sleep_for(pause);
  }
}

Launches& launches_of_this_thread() {
  thread_local Launches launches;
  return launches;
}

Call::Call(const char* name, CUpti_CallbackDomain domain, CUpti_CallbackId id) : ApiCall(domain, id) {
  count(name);
}

cudaError_t Call::enqueue(cudaStream_t handle, Work work) const {
  Stream& stream = stream_of(handle);
  const bool is_kernel = work.kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL;
  if (is_kernel && stream.device != current_device())
    return fail(cudaErrorInvalidResourceHandle, "a kernel was launched on another device's stream");
  if (is_kernel) count("kernels");
  wait_until([&] {
    if (stream.capture != nullptr) {
      stream.capture->nodes.push_back(work);
      return true;
    }
    std::shared_ptr<const cupti::Times> times;
    if (stream.tail.settle()) {
      const Time start = std::max(now(), stream.tail.time);
      stream.tail.time = start + work.duration;
      times = std::make_shared<cupti::Times>(start, stream.tail.time);
    } else {
      times = queue_launch(stream, work.duration);
    }
    if (times == nullptr) return false;
    if (is_kernel) launches_of_this_thread() = {launches_of_this_thread().kernels + 1, handle};
    work.device = stream.device;
    work.stream = stream.id;
    work.correlation = correlation();
    cupti::trace(work, times);
    return true;
  });
  return cudaSuccess;
}

}  // namespace null_device
