#pragma once

#include "tracer/records/nvtx_events.hpp"
#include "tracer/records/text.hpp"

namespace ampscope::import {

/// PyTorch's emit_nvtx writes "aten::mm, seq = 7, op_id = 12". The counters would make every name distinct.
inline std::string_view without_counters(std::string_view text) {
  for (const std::string_view counter : {", seq = ", ", op_id = ", ", sizes = "})
    text = text.substr(0, text.find(counter));
  return text;
}

/// As add_nvtx_event, but knows the ranges of emit_nvtx.
inline void add_traced_nvtx_event(ProcessWriter& writer, NvtxEvent event) {
  const std::string_view name = without_counters(event.text);
  if (name.size() == event.text.size() || !event.end || !event.domain.empty())
    return add_nvtx_event(writer, event);
  constexpr std::string_view kSequence = ", seq = ";
  const std::string_view counters = event.text.substr(name.size());
  const std::string_view sequence = counters.starts_with(kSequence) ? counters.substr(kSequence.size()) : "";
  writer.add(Range{.start = event.start,
                   .end = *event.end,
                   .thread = event.thread,
                   .name = writer.intern(name),
                   .kind = contains(name, "::") ? RangeKind::operation : RangeKind::annotation,
                   .open = event.open,
                   .sequence = parse_number<std::int64_t>(sequence.substr(0, sequence.find(',')))});
}

}  // namespace ampscope::import
