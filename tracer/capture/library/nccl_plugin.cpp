// NCCL's profiler plugin. NCCL reports a collective once it is enqueued, with no word of its kernel, so each
// record gives the thread and the span in which that kernel was launched. Durations come from the kernel.
//
// NCCL may use a handle long after its event has stopped, so handles are plain numbers that own nothing.
#include <algorithm>
#include <new>

#include "tracer/capture/library/guest.hpp"
#include "tracer/capture/library/nccl_interface.hpp"
#include "tracer/capture/library/thread_log.hpp"

namespace ampscope::capture {
namespace {

struct Communicator {
  std::uint64_t id = 0;
  int ranks = 0;
  int rank = 0;
};

/// A handle is these flags below the number of a group of calls.
enum HandleFlags : std::uintptr_t {
  kEndsGroup = 1,
  kCaptured = 2,
  kPartOfCollective = 4,  ///< One of the sends and receives that make up an all-to-all, gather or scatter.
  kEndsPlan = 8,
};
constexpr int kFlagBits = 4;

struct ThreadState {
  // The group of calls that this thread is making.
  std::uint64_t group = 0;
  std::int64_t group_start = 0;
  std::int64_t unreported_calls = 0;
  // When it last launched a kernel.
  std::int64_t launch_start = 0;
  std::int64_t previous_plan_end = 0;
};
thread_local constinit ThreadState state;

std::string_view text_of(const char* text) { return text != nullptr ? text : std::string_view(); }

/// Sets where the launch of a collective that is being reported now is to be found.
void locate(spool::NcclCall& call, const ThreadLog& log, std::uint64_t group) {
  call.start = call.end = log.recorder.now();
  if (state.launch_start != 0) {
    // NCCL reports a kernel's tasks right after its launch. Their group says nothing: one that holds
    // others, as PyTorch's batches of sends and receives do, reaches us as several.
    call.start = state.launch_start;
    if (group == state.group) --state.unreported_calls;
  } else if (group != 0) {
    // A CUDA callback thread reports it, perhaps even before the launch.
    call.group = group;
  } else if (log.in_nccl_since != 0) {
    // Version 4 has no launch events. Without this range either, the span stays empty: the last launch.
    call.start = std::max(log.in_nccl_since, state.previous_plan_end);
  }
}

void report(ThreadLog& log, spool::NcclCall call, std::uintptr_t parent,
            std::initializer_list<const char*> texts) {
  if ((parent & (kCaptured | kPartOfCollective)) != 0 || log.recorder.stopped()) return;
  log.recorder.collectives().add_unannotated(text_of(*texts.begin()), call, log.thread, log.recorder.now(),
                                             log.recorder.in_window());
  if (!log.recorder.in_window()) return;
  locate(call, log, parent >> kFlagBits);
  std::string joined;
  for (const char* text : texts) (joined += text_of(text)) += '\0';
  log.stream(spool::Shelf::detail).append(spool::Kind::nccl_call, call, joined);
}

std::uintptr_t begin_group(ThreadLog& log, bool captured) {
  static std::atomic<std::uint64_t> groups{0};
  static std::atomic<bool> noted{false};
  if (captured && !noted.exchange(true)) {
    log.recorder.note(
        "nccl_in_graphs",
        "processes captured collectives into CUDA graphs, whose replays have kernels but no sizes");
  }
  state.group = ++groups;
  state.group_start = log.recorder.now();
  state.unreported_calls = 0;
  return state.group << kFlagBits | kEndsGroup | (captured ? kCaptured : std::uintptr_t{0});
}

std::uintptr_t begin_call(std::uintptr_t group, std::uint64_t type, std::string_view function) {
  std::uintptr_t handle = group & ~std::uintptr_t{kEndsGroup};
  if (type == nccl::kPointToPointCall && function != "Send" && function != "Recv")
    handle |= kPartOfCollective;
  if ((handle & (kCaptured | kPartOfCollective)) == 0) ++state.unreported_calls;
  return handle;
}

template <typename Type>
std::uintptr_t begin_event(ThreadLog& log, const Communicator& communicator,
                           const nccl::Descriptor<Type>& event) {
  constexpr bool kHasCallEvents = sizeof(Type) > 1;
  const auto parent = kHasCallEvents ? reinterpret_cast<std::uintptr_t>(event.parent) : 0;
  spool::NcclCall call{
      .communicator = communicator.id, .ranks = communicator.ranks, .rank = communicator.rank};
  switch (std::uint64_t{event.type}) {
    case nccl::kGroupCall:
      return begin_group(log, event.group_call.captured_in_graph);
    case nccl::kCollectiveCall:
    case nccl::kPointToPointCall:
      return begin_call(parent, event.type, text_of(event.call.function));
    case nccl::kKernelLaunch:
      state.launch_start = log.recorder.now();
      return 0;
    case nccl::kPlan:
      return kEndsPlan;
    case nccl::kCollective:
      call.sequence = static_cast<std::int64_t>(event.collective.sequence);
      call.count = static_cast<std::int64_t>(event.collective.count);
      report(log, call, parent,
             {event.collective.function, event.collective.type, event.collective.algorithm,
              event.collective.protocol});
      return 0;
    case nccl::kPointToPoint:
      call.count = static_cast<std::int64_t>(event.point_to_point.count);
      report(log, call, parent,
             {event.point_to_point.function, event.point_to_point.type, "", "",
              std::to_string(event.point_to_point.peer).c_str()});
      return 0;
    default:
      return 0;
  }
}

template <typename Type>
nccl::Result start_event(void* context, void** handle, nccl::Descriptor<Type>* event) {
  *handle = nullptr;
  guarded([&] {
    ThreadLog* const log = ThreadLog::get();
    if (log == nullptr || context == nullptr) return;
    *handle = reinterpret_cast<void*>(begin_event(*log, *static_cast<const Communicator*>(context), *event));
  });
  return nccl::kSuccess;
}

nccl::Result stop_event(void* handle) {
  const auto bits = reinterpret_cast<std::uintptr_t>(handle);
  if ((bits & (kEndsGroup | kEndsPlan)) == 0) return nccl::kSuccess;
  guarded([bits] {
    ThreadLog* const log = ThreadLog::get();
    if (log == nullptr) return;
    const std::int64_t now = log->recorder.now();
    if ((bits & kEndsPlan) != 0) {
      state.previous_plan_end = now;
    } else if (state.unreported_calls > 0 && log->recorder.in_window()) {
      log->stream(spool::Shelf::detail)
          .append(spool::Kind::nccl_group, spool::NcclGroup{state.group_start, now, state.group});
    }
  });
  return nccl::kSuccess;
}

nccl::Result record_state(void* /*handle*/, int /*state*/, void* /*arguments*/) { return nccl::kSuccess; }

nccl::Result init_v4(void** context, int* mask, const char* /*name*/, std::uint64_t id, int /*nodes*/,
                     int ranks, int rank, void* /*logger*/) {
  *context = new (std::nothrow) Communicator{id, ranks, rank};
  // No proxy or channel events: they add work to NCCL's proxy thread and to its kernels.
  *mask = nccl::kPlan | nccl::kCollective | nccl::kPointToPoint;
  return nccl::kSuccess;
}

nccl::Result init_v5(void** context, std::uint64_t id, int* mask, const char* /*name*/, int /*nodes*/,
                     int ranks, int rank, void* /*logger*/) {
  *context = new (std::nothrow) Communicator{id, ranks, rank};
  *mask = nccl::kCollective | nccl::kPointToPoint | nccl::kGroupCall | nccl::kCollectiveCall |
          nccl::kPointToPointCall | nccl::kKernelLaunch;
  return nccl::kSuccess;
}

nccl::Result finalize(void* context) {
  delete static_cast<Communicator*>(context);
  return nccl::kSuccess;
}

}  // namespace

AMPSCOPE_ENTRY_POINT const nccl::PluginV4 ncclProfiler_v4{"ampscope", init_v4,      start_event,
                                                          stop_event, record_state, finalize};
AMPSCOPE_ENTRY_POINT const nccl::PluginV5 ncclProfiler_v5{"ampscope", init_v5,      start_event,
                                                          stop_event, record_state, finalize};
AMPSCOPE_ENTRY_POINT const nccl::PluginV5 ncclProfiler_v6{"ampscope", init_v5,      start_event,
                                                          stop_event, record_state, finalize};

}  // namespace ampscope::capture
