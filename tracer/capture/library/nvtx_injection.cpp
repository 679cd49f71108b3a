// The functions that NVTX calls in place of its own empty ones.
#include <algorithm>
#include <bit>
#include <optional>
#include <span>

#include "tracer/capture/library/cupti_injection.hpp"
#include "tracer/capture/library/guest.hpp"
#include "tracer/capture/library/nvtx_names.hpp"
#include "tracer/capture/library/thread_log.hpp"
#include "tracer/records/text.hpp"

namespace ampscope::capture {
namespace {

using spool::Kind;
using spool::Shelf;
using Payloads = std::span<const nvtxPayloadData_t>;

std::string_view text_of(const char* text) { return text != nullptr ? text : std::string_view(); }
std::string text_of(const wchar_t* text) { return to_utf8(text); }

std::uint16_t id_of(nvtxDomainHandle_t domain) {
  const auto id = reinterpret_cast<std::uintptr_t>(domain);
  return id < kMaxDomains ? static_cast<std::uint16_t>(id) : spool::kDefaultDomain;
}

struct Event {
  std::uint16_t domain = spool::kDefaultDomain;
  std::string_view text;
  std::optional<double> value;
  Payloads payloads;
};

std::optional<double> value_of(const nvtxEventAttributes_t& attributes) {
  switch (attributes.payloadType) {
    case NVTX_PAYLOAD_TYPE_UNSIGNED_INT64:
      return static_cast<double>(attributes.payload.ullValue);
    case NVTX_PAYLOAD_TYPE_INT64:
      return static_cast<double>(attributes.payload.llValue);
    case NVTX_PAYLOAD_TYPE_DOUBLE:
      return attributes.payload.dValue;
    case NVTX_PAYLOAD_TYPE_UNSIGNED_INT32:
      return attributes.payload.uiValue;
    case NVTX_PAYLOAD_TYPE_INT32:
      return attributes.payload.iValue;
    case NVTX_PAYLOAD_TYPE_FLOAT:
      return attributes.payload.fValue;
    default:
      return std::nullopt;
  }
}

Payloads payloads_of(const nvtxPayloadData_t* first, std::size_t count) {
  constexpr std::size_t kMaxPayloads = 16;
  return first != nullptr ? Payloads(first, std::min(count, kMaxPayloads)) : Payloads();
}

Shelf shelf_of_annotation(std::string_view text) {
  const std::string_view kind = take_until(text, ' ');
  if (kind == "collective" || kind == "blocked" || kind == "module" || kind == "region" || kind == "graph" ||
      kind == "gradient" || kind == "stack_sample")
    return Shelf::detail;
  const bool lasts = kind == "process" || kind == "config" || kind == "group" || kind == "operators" ||
                     kind == "start" || kind == "exit";
  return lasts ? Shelf::lasting : Shelf::steps;
}

Shelf shelf_of(const Event& event) {
  // A communicator is described once, usually long before a window opens.
  if (event.domain == spool::kNcclDomainId && event.text.starts_with("ncclComm")) return Shelf::lasting;
  return event.domain == spool::kAnnotationDomainId ? shelf_of_annotation(event.text) : Shelf::detail;
}

bool admits(const Recorder& recorder, Shelf shelf) {
  return shelf == Shelf::detail ? recorder.in_window() : !recorder.stopped();
}

[[gnu::noinline]] void append_extras(Stream& stream, Event event) {
  if (event.value) stream.append(Kind::value, spool::Value{*event.value});
  for (const nvtxPayloadData_t& data : event.payloads) {
    // A size of SIZE_MAX leaves the length to the schema, and cannot be copied blindly.
    if (data.payload == nullptr || data.size > spool::kMaxTextBytes) continue;
    stream.append(Kind::payload, spool::Payload{data.schemaId},
                  {static_cast<const char*>(data.payload), data.size}, event.domain);
  }
}

template <typename Body>
void append(Stream& stream, Kind kind, const Body& body, const Event& event) {
  if (event.value || !event.payloads.empty()) append_extras(stream, event);
  stream.append(kind, body, event.text, event.domain);
}

std::optional<std::int64_t> field_in(std::string_view fields, std::string_view key) {
  while (!fields.empty()) {
    if (const std::string_view field = take_until(fields, ' '); field.starts_with(key))
      return parse_number<std::int64_t>(field.substr(key.size()));
  }
  return std::nullopt;
}

[[gnu::noinline]] void act_on_mark(ThreadLog& log, std::string_view text) {
  follow_jobs_profiler(text);
  if (take_until(text, ' ') != "timing") return;
  const auto step = field_in(text, "step=");
  const auto time = field_in(text, "duration_ns=");
  if (step && time) log.recorder.device_took(*step, *time);
}

/// Does what the start of one of our own ranges means to the recorder.
[[gnu::noinline]] void act_on_start(ThreadLog& log, std::string_view text, RangeFate& fate) {
  Recorder& recorder = log.recorder;
  const std::string_view kind = take_until(text, ' ');
  if (kind == "step") {
    const auto step = field_in(text, "n=");
    if (!step) return;
    fate.role = RangeFate::Role::step;
    recorder.step_begins(*step);
  } else if (kind == "collective") {
    const auto slot = recorder.collectives().add(text, log.thread, recorder.now(), fate.is_recorded);
    if (!slot) return;
    fate.role = RangeFate::Role::collective;
    fate.slot = *slot;
  } else if (kind == "checkpoint" || kind == "evaluation" || kind == "rollouts" || kind == "compilation" ||
             (kind == "model" && contains(text, "in_phase=0"))) {
    recorder.pause_passes();
  }
}

[[gnu::noinline]] void act_on_end(ThreadLog& log, RangeFate fate) {
  Recorder& recorder = log.recorder;
  if (fate.role == RangeFate::Role::collective) recorder.collectives().end(fate.slot, recorder.now());
  if (fate.role != RangeFate::Role::step) return;
  for (const std::string& text : recorder.collectives().take_totals(recorder.step())) {
    log.stream(Shelf::steps)
        .append(Kind::mark, spool::Instant{recorder.now()}, text, spool::kAnnotationDomainId);
  }
}

RangeFate begin_range(ThreadLog& log, const Event& event) {
  const Shelf shelf = shelf_of(event);
  RangeFate fate{.is_recorded = admits(log.recorder, shelf), .shelf = shelf};
  if (event.domain == spool::kAnnotationDomainId && !log.recorder.stopped())
    act_on_start(log, event.text, fate);
  return fate;
}

template <typename MakeBody>
void end_range(ThreadLog& log, RangeFate fate, Kind kind, MakeBody body, const Event& event) {
  if (log.recorder.stopped()) return;
  if (fate.role != RangeFate::Role::plain) act_on_end(log, fate);
  if (!fate.is_recorded) return;
  const auto fixed = body(log.recorder.now());
  append(log.stream(fate.shelf), kind, fixed, event);
  if (fate.role == RangeFate::Role::step) log.recorder.step_has_ended();
}

void mark(ThreadLog& log, const Event& event) {
  if (event.domain == spool::kAnnotationDomainId) act_on_mark(log, event.text);
  const Shelf shelf = shelf_of(event);
  if (!admits(log.recorder, shelf)) return;
  const spool::Instant now{log.recorder.now()};
  append(log.stream(shelf), Kind::mark, now, event);
}

int push(ThreadLog& log, const Event& event) {
  ThreadLog::Nesting& nesting = log.nesting(event.domain);
  const std::size_t level = nesting.depth++;
  if (level >= spool::kMaxNesting) {
    if (level == spool::kMaxNesting && nesting.fates.size() == level) {
      nesting.fates.emplace_back();
      log.recorder.note("nesting_too_deep",
                        "a thread nested over 10000 ranges; the deeper ones were dropped");
    }
    return static_cast<int>(level);
  }
  if (level == nesting.fates.size()) nesting.fates.emplace_back();
  const RangeFate fate = nesting.fates[level] = begin_range(log, event);
  if (fate.is_recorded) {
    const std::int64_t now = log.recorder.now();
    if (event.domain == spool::kNcclDomainId && level == 0) log.in_nccl_since = now;
    append(log.stream(fate.shelf), Kind::push, spool::Instant{now}, event);
  }
  return static_cast<int>(level);
}

int pop(ThreadLog& log, const Event& event) {
  ThreadLog::Nesting& nesting = log.nesting(event.domain);
  if (nesting.depth == 0) return -1;
  const std::size_t level = --nesting.depth;
  if (event.domain == spool::kNcclDomainId && level == 0) log.in_nccl_since = 0;
  if (level < spool::kMaxNesting)
    end_range(
        log, nesting.fates[level], Kind::pop, [](std::int64_t now) { return spool::Instant{now}; }, event);
  return static_cast<int>(level);
}

/// A range may end on any thread, so its id carries what its end needs.
struct RangeId {
  std::uint64_t serial : 26;
  std::uint64_t fate : 16;
  std::uint64_t pid : 22;  ///< A forked child must leave its parent's ranges alone. Linux has no higher one.
};

nvtxRangeId_t start(ThreadLog& log, const Event& event) {
  static std::atomic<std::uint64_t> count{0};
  const RangeFate fate = begin_range(log, event);
  const auto id = std::bit_cast<nvtxRangeId_t>(RangeId{
      count.fetch_add(1, std::memory_order_relaxed), std::bit_cast<std::uint16_t>(fate), log.recorder.pid()});
  if (!fate.is_recorded) return id;
  const spool::RangeEdge edge{log.recorder.now(), id};
  append(log.stream(fate.shelf), Kind::start, edge, event);
  return id;
}

/// Calls `action` for the calling thread, if this process records.
template <auto action, typename MakeEvent>
auto dispatch(MakeEvent with_event) noexcept {
  using Result = decltype(action(std::declval<ThreadLog&>(), Event{}));
  try {
    if (ThreadLog* const log = ThreadLog::get()) {
      return with_event([&](const Event& event) { return action(*log, event); });
    }
  } catch (const std::exception& cause) {
    Recorder::stop(cause);
  }
  return Result();
}

// NVTX has each action in five forms. Flattening one drops the branches that it never takes.

template <auto action, typename Char>
[[gnu::flatten]] auto with_text(const Char* text) {
  return dispatch<action>([&](auto act) { return act({.text = text_of(text)}); });
}

template <auto action>
[[gnu::flatten]] auto in_domain(nvtxDomainHandle_t domain, const nvtxEventAttributes_t* attributes) {
  return dispatch<action>([&](auto act) {
    Event event{.domain = id_of(domain)};
    if (attributes == nullptr || attributes->size < sizeof *attributes) return act(event);
    event.value = value_of(*attributes);
    if (attributes->payloadType == NVTX_PAYLOAD_TYPE_EXT) {
      event.payloads = payloads_of(reinterpret_cast<const nvtxPayloadData_t*>(attributes->payload.ullValue),
                                   static_cast<std::size_t>(attributes->reserved0));
    }
    std::string converted;
    if (attributes->messageType == NVTX_MESSAGE_TYPE_ASCII) {
      event.text = text_of(attributes->message.ascii);
    } else if (attributes->messageType == NVTX_MESSAGE_TYPE_UNICODE) {
      event.text = converted = text_of(attributes->message.unicode);
    } else if (attributes->messageType == NVTX_MESSAGE_TYPE_REGISTERED && attributes->message.registered) {
      event.text = *reinterpret_cast<const std::string*>(attributes->message.registered);
    }
    return act(event);
  });
}

template <auto action>
auto with_attributes(const nvtxEventAttributes_t* attributes) {
  return in_domain<action>(nullptr, attributes);
}

template <auto action>
auto with_payloads(nvtxDomainHandle_t domain, const nvtxPayloadData_t* payloads, std::size_t count) {
  return dispatch<action>(
      [&](auto act) { return act({.domain = id_of(domain), .payloads = payloads_of(payloads, count)}); });
}

[[gnu::flatten]] int domain_pop(nvtxDomainHandle_t domain) { return with_payloads<pop>(domain, nullptr, 0); }
[[gnu::flatten]] int plain_pop() { return domain_pop(nullptr); }

void end_with_payloads(nvtxDomainHandle_t domain, nvtxRangeId_t id, const nvtxPayloadData_t* payloads,
                       std::size_t count) {
  guarded([&] {
    ThreadLog* const log = ThreadLog::get();
    const auto parts = std::bit_cast<RangeId>(id);
    if (log == nullptr || parts.pid != log->recorder.pid()) return;
    end_range(*log, std::bit_cast<RangeFate>(static_cast<std::uint16_t>(parts.fate)), Kind::end,
              [id](std::int64_t now) { return spool::RangeEdge{now, id}; },
              {.domain = id_of(domain), .payloads = payloads_of(payloads, count)});
  });
}

void domain_end(nvtxDomainHandle_t domain, nvtxRangeId_t id) { end_with_payloads(domain, id, nullptr, 0); }
void plain_end(nvtxRangeId_t id) { domain_end(nullptr, id); }

template <typename Char>
void name_thread(std::uint32_t thread, const Char* name) {
  guarded([&] {
    ThreadLog* const log = ThreadLog::get();
    if (log == nullptr || log->recorder.stopped()) return;
    // NVTX asks for gettid(), but many programs pass pthread_self().
    const bool is_self = thread == static_cast<std::uint32_t>(::pthread_self());
    log->recorder.append(Kind::thread_name, spool::Thread{is_self ? log->thread : thread}, text_of(name));
  });
}

template <typename Char>
nvtxDomainHandle_t create_domain(const Char* name) {
  std::uintptr_t id = spool::kDefaultDomain;
  guarded([&] { id = register_domain(text_of(name)); });
  return reinterpret_cast<nvtxDomainHandle_t>(id);
}

template <typename Char>
const void* create_string(nvtxDomainHandle_t /*domain*/, const Char* text) {
  const void* handle = nullptr;
  guarded([&] { handle = register_string(text_of(text)); });
  return handle;
}

std::uint64_t create_schema(nvtxDomainHandle_t domain, const nvtxPayloadSchemaAttr_t* attributes) {
  std::uint64_t id = 0;
  if (attributes != nullptr) guarded([&] { id = register_schema(id_of(domain), *attributes); });
  return id;
}

/// The hook asks this of its domain to learn whether a window is open.
std::uint8_t is_enabled(nvtxDomainHandle_t domain) {
  if (id_of(domain) != spool::kAnnotationDomainId) return 1;
  bool in_window = false;
  guarded([&] {
    const ThreadLog* const log = ThreadLog::get();
    in_window = log != nullptr && log->recorder.in_window();
  });
  return in_window ? 1 : 0;
}

/// The slots of one of NVTX's modules. An older NVTX has fewer.
class Module {
 public:
  Module(const NvtxExportTableCallbacks& callbacks, NvtxCallbackModule module) {
    if (callbacks.GetModuleFunctionTable(module, &table_, &size_) == 0) size_ = 0;
  }

  template <typename Function>
  void set(unsigned id, Function* function) const {
    if (id < size_ && table_[id] != nullptr) *table_[id] = reinterpret_cast<NvtxFunctionPointer>(function);
  }

 private:
  NvtxFunctionTable table_ = nullptr;
  unsigned size_ = 0;
};

}  // namespace

AMPSCOPE_ENTRY_POINT int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_export_table) {
  const auto* const callbacks =
      static_cast<const NvtxExportTableCallbacks*>(get_export_table(NVTX_ETID_CALLBACKS));
  if (callbacks == nullptr) return 0;

  const Module core(*callbacks, NVTX_CB_MODULE_CORE);
  core.set(NVTX_CBID_CORE_MarkEx, &with_attributes<mark>);
  core.set(NVTX_CBID_CORE_MarkA, &with_text<mark, char>);
  core.set(NVTX_CBID_CORE_MarkW, &with_text<mark, wchar_t>);
  core.set(NVTX_CBID_CORE_RangeStartEx, &with_attributes<start>);
  core.set(NVTX_CBID_CORE_RangeStartA, &with_text<start, char>);
  core.set(NVTX_CBID_CORE_RangeStartW, &with_text<start, wchar_t>);
  core.set(NVTX_CBID_CORE_RangeEnd, &plain_end);
  core.set(NVTX_CBID_CORE_RangePushEx, &with_attributes<push>);
  core.set(NVTX_CBID_CORE_RangePushA, &with_text<push, char>);
  core.set(NVTX_CBID_CORE_RangePushW, &with_text<push, wchar_t>);
  core.set(NVTX_CBID_CORE_RangePop, &plain_pop);
  core.set(NVTX_CBID_CORE_NameOsThreadA, &name_thread<char>);
  core.set(NVTX_CBID_CORE_NameOsThreadW, &name_thread<wchar_t>);

  const Module domains(*callbacks, NVTX_CB_MODULE_CORE2);
  domains.set(NVTX_CBID_CORE2_DomainMarkEx, &in_domain<mark>);
  domains.set(NVTX_CBID_CORE2_DomainRangeStartEx, &in_domain<start>);
  domains.set(NVTX_CBID_CORE2_DomainRangeEnd, &domain_end);
  domains.set(NVTX_CBID_CORE2_DomainRangePushEx, &in_domain<push>);
  domains.set(NVTX_CBID_CORE2_DomainRangePop, &domain_pop);
  domains.set(NVTX_CBID_CORE2_DomainRegisterStringA, &create_string<char>);
  domains.set(NVTX_CBID_CORE2_DomainRegisterStringW, &create_string<wchar_t>);
  domains.set(NVTX_CBID_CORE2_DomainCreateA, &create_domain<char>);
  domains.set(NVTX_CBID_CORE2_DomainCreateW, &create_domain<wchar_t>);
  return 1;
}

/// Takes a void pointer because GCC hides a function whose parameter has a hidden type.
AMPSCOPE_ENTRY_POINT int InitializeInjectionNvtxExtension(void* module_info) {
  const auto& module = *static_cast<const nvtxExtModuleInfo_t*>(module_info);
  // NCCL 2.28 announces 0x0103 and CUDA 13 0x0104. Both have these slots and structs.
  const bool known = module.moduleId == NVTX_EXT_PAYLOAD_MODULEID && module.compatId >= 0x0103 &&
                     module.compatId >> 8 == NVTX_EXT_PAYLOAD_COMPATID >> 8;
  if (!known || module.segmentsCount == 0) return 1;

  const nvtxExtModuleSegment_t& segment = module.segments[0];
  const auto set = [&segment](std::size_t slot, auto* function) {
    if (slot < segment.slotCount) segment.functionSlots[slot] = reinterpret_cast<std::intptr_t>(function);
  };
  set(NVTX3EXT_CBID_nvtxPayloadSchemaRegister, &create_schema);
  set(NVTX3EXT_CBID_nvtxMarkPayload, &with_payloads<mark>);
  set(NVTX3EXT_CBID_nvtxRangePushPayload, &with_payloads<push>);
  set(NVTX3EXT_CBID_nvtxRangePopPayload, &with_payloads<pop>);
  set(NVTX3EXT_CBID_nvtxRangeStartPayload, &with_payloads<start>);
  set(NVTX3EXT_CBID_nvtxRangeEndPayload, &end_with_payloads);
  set(NVTX3EXT_CBID_nvtxDomainIsEnabled, &is_enabled);
  return 1;
}

}  // namespace ampscope::capture
