// Recognises the records of coverage_names.hpp.
#pragma once

#include "tracer/records/coverage_names.hpp"
#include "tracer/records/nvtx_events.hpp"

namespace ampscope {

inline bool is_about_coverage(const Mark& mark, const StringPool& strings) {
  const std::string_view name = strings[mark.name];
  return strings[mark.domain] == kAnnotationDomain &&
         (name == kDetailStart || name == kDetailStop || name == kGpuCaptureStart ||
          name == kGpuCaptureStop || name == kDetailDropped);
}

inline bool is_about_coverage(const Range& range, const StringPool& strings) {
  return strings[range.name] == kDetailRemoved && strings[range.domain] == kAnnotationDomain;
}

}  // namespace ampscope
