#pragma once

#include "analyzers/model/frames.hpp"
#include "reports/formats/json_writer.hpp"

namespace ampscope::reports {

/// The line of code that a finding or a comparison names, or null.
inline void write_source(JsonWriter& json, const std::optional<Frame>& source) {
  if (!source) return json.value("source", {});
  json.row("source", {{"file", source->file}, {"line", source->line}, {"function", source->function}});
}

}  // namespace ampscope::reports
