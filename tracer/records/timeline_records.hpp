// The records of what ran when, on the host and on the GPU.
#pragma once

#include <cstdint>
#include <optional>

#include "tracer/records/names.hpp"
#include "tracer/records/string_pool.hpp"
#include "tracer/records/times.hpp"

namespace ampscope {

enum class RangeKind {
  annotation,  ///< NVTX, or record_function in PyTorch.
  operation,   ///< A framework operator, such as aten::mm.
  python,      ///< A Python stack frame.
};
template <>
inline constexpr auto kNames<RangeKind> = names("annotation", "operation", "python");

/// A span of time on a host thread. Our own steps and phases are ranges in the domain "ampscope".
struct Range {
  Nanoseconds start = 0;
  Nanoseconds end = 0;
  ThreadId thread = 0;
  StringId name = kNoString;
  StringId domain = kNoString;
  RangeKind kind = RangeKind::annotation;
  bool open = false;  ///< It never ended; `end` is the last time that the process was seen.
  /// An NVTX payload; a step's number; a replay's attempt; a module's likeness; an operator's FLOPs.
  std::optional<double> value;
  /// Autograd's number, which an operator shares with the node of the backward pass that it made.
  std::optional<std::int64_t> sequence;
  /// The analyzers made it from a ModelCall or an Operator, and make it anew each time that those are read.
  bool derived = false;
};

struct Mark {
  Nanoseconds time = 0;
  ThreadId thread = 0;
  StringId name = kNoString;
  StringId domain = kNoString;
  std::optional<double> value;
};

/// A call into the GPU's runtime or driver.
struct ApiCall {
  Nanoseconds start = 0;
  Nanoseconds end = 0;
  ThreadId thread = 0;
  StringId name = kNoString;
  CorrelationId correlation = 0;
};

/// A kernel, or a graph that was traced as a whole.
struct Kernel {
  Nanoseconds start = 0;
  Nanoseconds end = 0;
  std::int32_t device = 0;
  std::int64_t stream = 0;
  StringId name = kNoString;  ///< Demangled.
  CorrelationId correlation = 0;
  std::optional<std::int64_t> graph;
  std::optional<std::int64_t> blocks;  ///< The product of the grid's dimensions.
};

enum class CopyKind { host_to_device, device_to_host, device_to_device, peer_to_peer, memset, other };
template <>
inline constexpr auto kNames<CopyKind> =
    names("host_to_device", "device_to_host", "device_to_device", "peer_to_peer", "memset", "other");

struct Copy {
  Nanoseconds start = 0;
  Nanoseconds end = 0;
  std::int32_t device = 0;
  std::int64_t stream = 0;
  CopyKind kind = CopyKind::other;
  std::optional<std::int64_t> bytes;
  CorrelationId correlation = 0;
};

}  // namespace ampscope
