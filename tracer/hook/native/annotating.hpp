// NVTX calls in ampscope's domain.
#pragma once

#include <ampscope/annotations.hpp>

#include "standstill.hpp"

namespace ampscope::shim {

using Span = nvtxRangeId_t;

inline nvtxEventAttributes_t event_of(const char* text) {
  nvtxEventAttributes_t event{};
  event.version = NVTX_VERSION;
  event.size = NVTX_EVENT_ATTRIB_STRUCT_SIZE;
  event.messageType = NVTX_MESSAGE_TYPE_ASCII;
  event.message.ascii = text;
  return event;
}

inline void mark(const char* text) {
  const nvtxEventAttributes_t event = event_of(text);
  nvtxDomainMarkEx(annotate::domain(), &event);
}

/// The range may end on any thread.
inline Span start_range(const char* text) {
  note_progress(text);
  const nvtxEventAttributes_t event = event_of(text);
  return nvtxDomainRangeStartEx(annotate::domain(), &event);
}

inline void end_range(Span span) { nvtxDomainRangeEnd(annotate::domain(), span); }

}  // namespace ampscope::shim
