// NVTX is a set of headers, so the Python hook calls it through this library.
#include <ampscope/annotations.hpp>

#include "standstill.hpp"

namespace {

nvtxEventAttributes_t event_of(const char* text) {
  nvtxEventAttributes_t event{};
  event.version = NVTX_VERSION;
  event.size = NVTX_EVENT_ATTRIB_STRUCT_SIZE;
  event.messageType = NVTX_MESSAGE_TYPE_ASCII;
  event.message.ascii = text;
  return event;
}

}  // namespace

extern "C" {

[[gnu::visibility("default")]] void ampscope_mark(const char* text) {
  const nvtxEventAttributes_t event = event_of(text);
  nvtxDomainMarkEx(ampscope::annotate::domain(), &event);
}

[[gnu::visibility("default")]] nvtxRangeId_t ampscope_start(const char* text) {
  ampscope::shim::note_progress(text);
  const nvtxEventAttributes_t event = event_of(text);
  return nvtxDomainRangeStartEx(ampscope::annotate::domain(), &event);
}

[[gnu::visibility("default")]] void ampscope_end(nvtxRangeId_t range) {
  nvtxDomainRangeEnd(ampscope::annotate::domain(), range);
}
}
