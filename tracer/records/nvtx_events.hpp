// NVTX events to records, for every source that holds them: the spool, nsys and nvprof.
#pragma once

#include <optional>
#include <string_view>

#include "tracer/records/process_writer.hpp"

namespace ampscope {

inline constexpr std::string_view kAnnotationDomain = "ampscope";
/// Of the Range that a `module` annotation becomes. Its name is the module's path.
inline constexpr std::string_view kModuleDomain = "ampscope.module";
/// Likewise of a `region`, which is one compiled graph.
inline constexpr std::string_view kRegionDomain = "ampscope.region";
/// Of the ranges that a `graph` annotation becomes: one for each phase in a replayed CUDA graph.
inline constexpr std::string_view kGraphDomain = "ampscope.graph";

struct NvtxEvent {
  std::string_view domain;
  std::string_view text;
  ThreadId thread = 0;  ///< The one that began it.
  Nanoseconds start = 0;
  std::optional<Nanoseconds> end;  ///< Nothing for a mark.
  bool open = false;
  std::optional<double> value;
};

/// Our annotations become their typed records. Any other event, and any annotation that this version
/// does not know, becomes a Range or a Mark.
void add_nvtx_event(ProcessWriter& writer, const NvtxEvent& event);

}  // namespace ampscope
