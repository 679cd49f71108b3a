// The parts of NCCL's profiler plugin interface that we use. NCCL ships no header for it, so these follow
// the layouts of versions 4 (NCCL 2.27), 5 (2.28) and 6 (2.29).
#pragma once

#include <cstddef>
#include <cstdint>

namespace ampscope::capture::nccl {

using Result = int;
inline constexpr Result kSuccess = 0;

// Each is an event's type, and its bit in the mask.
inline constexpr std::uint64_t kPlan = 1 << 0;  ///< NCCL's "Group": the collectives of one kernel.
inline constexpr std::uint64_t kCollective = 1 << 1;
inline constexpr std::uint64_t kPointToPoint = 1 << 2;
inline constexpr std::uint64_t kGroupCall = 1 << 8;
inline constexpr std::uint64_t kCollectiveCall = 1 << 9;
inline constexpr std::uint64_t kPointToPointCall = 1 << 10;
inline constexpr std::uint64_t kKernelLaunch = 1 << 11;

struct Collective {
  std::uint64_t sequence;
  const char* function;
  const void* send_buffer;
  void* receive_buffer;
  std::size_t count;
  int root;
  const char* type;
  std::uint8_t channels;
  std::uint8_t warps;
  const char* algorithm;
  const char* protocol;
};

struct PointToPoint {
  const char* function;
  void* buffer;
  const char* type;
  std::size_t count;
  int peer;
};

struct GroupCall {
  bool captured_in_graph;
  int depth;
};

/// How both a collective's and a point-to-point call's descriptor begin.
struct Call {
  const char* function;
};

/// `Type` has 8 bits in version 4, and 64 from version 5.
template <typename Type>
struct Descriptor {
  Type type;
  void* parent;
  int rank;
  union {
    Collective collective;
    PointToPoint point_to_point;
    GroupCall group_call;
    Call call;
  };
};

template <typename Init, typename Type>
struct Plugin {
  const char* name;
  Init* init;
  Result (*start_event)(void* context, void** handle, Descriptor<Type>* descriptor);
  Result (*stop_event)(void* handle);
  Result (*record_state)(void* handle, int state, void* arguments);
  Result (*finalize)(void* context);
};

using PluginV4 = Plugin<Result(void** context, int* mask, const char* name, std::uint64_t id, int nodes,
                               int ranks, int rank, void* logger),
                        std::uint8_t>;
/// Version 6 adds only events that we do not ask for.
using PluginV5 = Plugin<Result(void** context, std::uint64_t id, int* mask, const char* name, int nodes,
                               int ranks, int rank, void* logger),
                        std::uint64_t>;

static_assert(offsetof(Descriptor<std::uint8_t>, collective) == 24 &&
              offsetof(Descriptor<std::uint64_t>, collective) == 24 && offsetof(Collective, protocol) == 72);

}  // namespace ampscope::capture::nccl
