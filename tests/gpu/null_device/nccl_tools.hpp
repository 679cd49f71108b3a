// What NCCL tells tools: its NVTX ranges, and its calls to a profiler plugin, in the order of its source
// (init.cc, enqueue.cc, group.cc and plugin/profiler.cc). It moves no data, so a job that scripts a GPU can
// use it alone.
#pragma once

#include <nvtx3/nvToolsExtPayload.h>

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "basics.hpp"
#include "tracer/capture/library/nccl_interface.hpp"

namespace null_device::nccl {

namespace plugin = ampscope::capture::nccl;

struct Behaviour {
  /// As ncclGetVersion() gives it. It decides the plugin's interface, and what the plugin is not told.
  long version = setting("NULL_DEVICE_NCCL_VERSION", 22809);
  /// Tasks are reported from a CUDA callback's thread, as they are once a graph has been captured.
  bool reports_from_callback = setting("NULL_DEVICE_NCCL_CALLBACK", 0) != 0;
};
Behaviour& behaviour();

/// A function's range in the domain NCCL, for as long as this lives.
class Range {
 public:
  using Payload = std::vector<std::pair<const char*, std::uint64_t>>;

  explicit Range(const std::string& function, const Payload& payload = {});
  Range(const Range&) = delete;
  Range& operator=(const Range&) = delete;
  ~Range();

  /// A communicator's id is known only once it has been made.
  void end_with(Payload payload) { closing_ = std::move(payload); }

 private:
  Payload closing_;
};

/// One collective, send or receive, as the plugin hears of it.
struct Task {
  const char* function = "";  ///< "AllReduce", "Send"
  std::size_t count = 0;
  const char* type = "";  ///< "ncclFloat16"
  std::size_t type_bytes = 0;
  int peer = -1;  ///< Of a send or a receive.
  /// The function that was called, if this is one of its sends and receives.
  const char* part_of = nullptr;
  // Set by Profiler::append.
  void* group_event = nullptr;
  void* call_event = nullptr;
};

/// One communicator's link to the plugin that NCCL_PROFILER_PLUGIN names.
class Profiler {
 public:
  Profiler(std::uint64_t communicator, int rank, int ranks);
  Profiler(const Profiler&) = delete;
  Profiler& operator=(const Profiler&) = delete;
  ~Profiler();

  /// What the range of a call that makes a communicator ends with.
  Range::Payload creation_payload() const;
  /// What the range of a call for this task begins with.
  Range::Payload call_payload(const Task& task) const;

  /// Call it between begin_call() and end_group().
  void append(Task& task, bool is_captured);
  /// Reports one kernel's tasks, around `launch`.
  void launch(std::vector<Task> tasks, const std::function<void()>& launch);

 private:
  friend void end_group(const std::function<void()>& launch_all);

  void* start(plugin::Descriptor<std::uint64_t> event);
  void stop(void* event) const;
  void report(const std::vector<Task>& tasks);

  std::uint64_t communicator_;
  int rank_;
  int ranks_;
  void* library_ = nullptr;
  const plugin::PluginV4* v4_ = nullptr;
  const plugin::PluginV5* v5_ = nullptr;
  void* context_ = nullptr;
  int mask_ = 0;
  std::map<std::string, std::uint64_t> sequences_;
};

/// ncclGroupStart().
void begin_group();
/// The group that NCCL itself puts around each call.
void begin_call();
/// Ends either. If it was the thread's outermost, calls `launch_all`.
void end_group(const std::function<void()>& launch_all);

}  // namespace null_device::nccl
