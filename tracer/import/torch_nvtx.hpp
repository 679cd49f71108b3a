#pragma once

#include "tracer/records/nvtx_events.hpp"
#include "tracer/records/text.hpp"

namespace ampscope::import {

/// As add_nvtx_event, but knows the ranges of PyTorch's emit_nvtx: "aten::mm, seq = 7, op_id = 12". They
/// lose those counters, which would make every name distinct.
inline void add_traced_nvtx_event(ProcessWriter& writer, NvtxEvent event) {
  std::size_t counters = std::string_view::npos;
  for (const std::string_view counter : {", seq = ", ", op_id = ", ", sizes = "})
    counters = std::min(counters, event.text.find(counter));
  if (counters == std::string_view::npos || !event.end || !event.domain.empty())
    return add_nvtx_event(writer, event);
  const std::string_view name = event.text.substr(0, counters);
  writer.add(Range{.start = event.start,
                   .end = *event.end,
                   .thread = event.thread,
                   .name = writer.intern(name),
                   .kind = contains(name, "::") ? RangeKind::operation : RangeKind::annotation,
                   .open = event.open});
}

}  // namespace ampscope::import
