// CUPTI's activity and callback interfaces. Buffers hold CUPTI's own structs, and the real libcupti iterates
// over them and names the calls.
#include "cupti.hpp"

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <functional>
#include <list>
#include <map>
#include <mutex>
#include <optional>
#include <ranges>
#include <set>
#include <utility>
#include <vector>

namespace null_device::cupti {
namespace {

struct ClockPair {
  Time ours = 0;
  std::uint64_t theirs = 0;
};

/// A record of the device's, whose times are written as its buffer is handed over.
struct UntimedRecord {
  std::uint8_t* start_and_end;
  std::shared_ptr<const Times> times;
};

struct Buffer {
  std::uint8_t* data = nullptr;
  std::size_t size = 0;
  std::size_t used = 0;
  std::size_t records = 0;
  std::vector<UntimedRecord> untimed;

  bool has_ended() const {
    return std::ranges::all_of(untimed, [time = now()](auto& each) { return each.times->end <= time; });
  }
};

using Request = std::function<void(std::uint8_t** buffer, std::size_t* size, std::size_t* most_records)>;
using Complete = std::function<void(std::uint8_t* buffer, std::size_t size, std::size_t used)>;

struct Client {
  CUpti_CallbackFunc subscriber = nullptr;
  void* subscriber_argument = nullptr;
  std::set<std::pair<CUpti_CallbackDomain, CUpti_CallbackId>> callbacks;
  bool system_thread_ids = false;
  std::optional<bool> buffer_for_each_thread;
  Request request;
  Complete complete;
  std::set<CUpti_ActivityKind> enabled;
  std::map<pid_t, Buffer> open;
  std::list<Buffer> full;
  std::size_t dropped = 0;
};

struct State {
  std::recursive_mutex mutex;
  std::mutex delivery_mutex;
  Behaviour behaviour{
      .version = static_cast<std::uint32_t>(setting("NULL_DEVICE_CUPTI_VERSION", CUPTI_API_VERSION))};
  /// The first stands for all who make the unversioned calls, and each other for a subscriber of the `_v2`
  /// ones.
  std::list<Client> clients{1};
  std::atomic<CUpti_TimestampCallbackFunc> clock = nullptr;
  std::atomic<Time> wall_clock_step = 0;
  ClockPair clock_origin;
  std::uint32_t next_correlation = 1;

  bool is_shared() const {
    return std::ranges::any_of(clients | std::views::drop(1),
                               [](const Client& each) { return each.subscriber; });
  }
  bool has_buffer_for_each_thread(const Client& client) const {
    return client.buffer_for_each_thread.value_or(behaviour.version >= 130000);
  }
};
State& state() { return immortal<State>(); }

template <typename Change>
CUptiResult locked(Change change) {
  const std::scoped_lock lock(state().mutex);
  change(state());
  return CUPTI_SUCCESS;
}

Client& client_of(CUpti_SubscriberHandle handle) { return *reinterpret_cast<Client*>(handle); }

/// The two kinds of call exclude each other.
template <typename Change>
CUptiResult unversioned(Change change) {
  const std::scoped_lock lock(state().mutex);
  if (state().is_shared()) return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
  change(state().clients.front());
  return CUPTI_SUCCESS;
}

template <typename Function>
Function* real(const char* name) {
  static void* const library = ::dlopen(REAL_CUPTI, RTLD_LAZY | RTLD_LOCAL);
  if (library == nullptr) {
    std::fprintf(stderr, "null device: the real libcupti is needed: %s\n", ::dlerror());
    std::abort();
  }
  return reinterpret_cast<Function*>(::dlsym(library, name));
}

std::uint64_t client_time() {
  const CUpti_TimestampCallbackFunc clock = state().clock;
  if (clock != nullptr) return clock();
  return std::chrono::system_clock::now().time_since_epoch().count() + state().wall_clock_step;
}

/// The tightest of several readings, since any one may be interrupted.
ClockPair read_both_clocks() {
  ClockPair best;
  Time narrowest = kNever;
  for (int attempt = 0; attempt < 8; ++attempt) {
    const Time before = now();
    const std::uint64_t theirs = client_time();
    if (const Time width = now() - before; width < narrowest) {
      narrowest = width;
      best = {before + width / 2, theirs};
    }
  }
  return best;
}

/// Interpolates the device's times onto the client's clock. Work that has not ended gets zeros.
void write_times(const Buffer& buffer, ClockPair origin) {
  // CUPTI's release notes: from 12.6 Update 2 until 13.1, a client's clock can give zeros.
  const std::uint32_t version = behaviour().version;
  const bool loses_times = setting("NULL_DEVICE_CUPTI_CLOCK_BUG", 0) != 0 && state().clock != nullptr &&
                           version >= 24 && version < 130100;
  const ClockPair latest = read_both_clocks();
  const double rate =
      static_cast<double>(latest.theirs - origin.theirs) / static_cast<double>(latest.ours - origin.ours);
  const auto convert = [&](Time time) {
    return origin.theirs + static_cast<Time>(static_cast<double>(time - origin.ours) * rate);
  };
  for (const auto& [place, times] : buffer.untimed) {
    if (loses_times || times->end > latest.ours) continue;
    const std::uint64_t both[] = {convert(times->start), convert(times->end)};
    std::memcpy(place, both, sizeof both);
  }
}

template <typename Record>
void add_to(Client& own, const Record& record, const std::shared_ptr<const Times>& times = nullptr) {
  if (!own.enabled.contains(record.kind) || !own.request) return;
  Buffer& buffer = own.open[state().has_buffer_for_each_thread(own) ? ::gettid() : 0];
  if (std::size_t most = 0; buffer.data == nullptr) own.request(&buffer.data, &buffer.size, &most);
  if (buffer.data == nullptr) {
    ++own.dropped;
    return;
  }
  std::uint8_t* const place = buffer.data + buffer.used;
  std::memcpy(place, &record, sizeof record);
  if constexpr (requires { record.start; }) {
    if (times) buffer.untimed.push_back({place + offsetof(Record, start), times});
  }
  buffer.used += sizeof record;
  constexpr std::size_t kLargestRecord = 512;
  if (++buffer.records == behaviour().records_a_buffer || buffer.size - buffer.used < kLargestRecord)
    own.full.push_back(std::exchange(buffer, {}));
}

enum class Flush { full_buffers, ended_buffers, forced };

/// Newest first, since CUPTI promises no order.
void hand_over(Flush flush) {
  const std::scoped_lock one_at_a_time(state().delivery_mutex);
  std::vector<std::pair<Buffer, Complete>> leaving;
  ClockPair origin;
  locked([&](State& all) {
    origin = all.clock_origin;
    for (Client& own : all.clients) {
      const auto take = [&](Buffer& buffer) {
        if (flush != Flush::forced && (all.behaviour.withholds || !buffer.has_ended())) return false;
        if (buffer.data != nullptr) leaving.emplace_back(std::move(buffer), own.complete);
        return true;
      };
      own.full.remove_if(take);
      for (auto entry = own.open.begin(); flush != Flush::full_buffers && entry != own.open.end();)
        entry = take(entry->second) ? own.open.erase(entry) : std::next(entry);
    }
  });
  for (; !leaving.empty(); leaving.pop_back()) {
    const auto& [buffer, complete] = leaving.back();
    write_times(buffer, origin);
    complete(buffer.data, buffer.size, buffer.used);
  }
}

void notify(CUpti_CallbackDomain domain, CUpti_CallbackId id, CUpti_ApiCallbackSite site) {
  std::vector<std::pair<CUpti_CallbackFunc, void*>> listeners;
  locked([&](State& all) {
    for (const Client& own : all.clients) {
      if (own.callbacks.contains({domain, id}))
        listeners.emplace_back(own.subscriber, own.subscriber_argument);
    }
  });
  const CUpti_CallbackData data{.callbackSite = site};
  for (const auto& [listener, argument] : listeners) listener(argument, domain, id, &data);
}

void subscribe(Client& own, CUpti_SubscriberHandle* handle, CUpti_CallbackFunc callback, void* argument) {
  own.subscriber = callback;
  own.subscriber_argument = argument;
  if (handle != nullptr) *handle = reinterpret_cast<CUpti_SubscriberHandle>(&own);
}

void set_attribute(Client& own, int attribute, const void* value) {
  constexpr int kThreadIdType = 21;
  if (attribute == CUPTI_ACTIVITY_ATTR_PER_THREAD_ACTIVITY_BUFFER)
    own.buffer_for_each_thread = *static_cast<const std::uint8_t*>(value) != 0;
  if (attribute == kThreadIdType)
    own.system_thread_ids =
        *static_cast<const CUpti_ActivityThreadIdType*>(value) == CUPTI_ACTIVITY_THREAD_ID_TYPE_SYSTEM;
}

void register_buffers(Client& own, Request request, Complete complete) {
  own.request = std::move(request);
  own.complete = std::move(complete);
  if (state().clock_origin.ours == 0) state().clock_origin = read_both_clocks();
}

void enable(Client& own, CUpti_ActivityKind kind) {
  // These would run kernels one at a time, or hide those of a graph.
  if (kind == CUPTI_ACTIVITY_KIND_KERNEL || kind == CUPTI_ACTIVITY_KIND_GRAPH_TRACE) std::abort();
  own.enabled.insert(kind);
  for (int device = 0; kind == CUPTI_ACTIVITY_KIND_DEVICE && device < kDevices; ++device) {
    add_to(own, CUpti_ActivityDevice5{.kind = kind,
                                      .id = static_cast<std::uint32_t>(device),
                                      .uuid = {{1, static_cast<char>(device)}},
                                      .name = kDeviceName,
                                      .isCudaVisible = 1});
  }
}

}  // namespace

Behaviour& behaviour() { return state().behaviour; }

ApiCall::ApiCall(CUpti_CallbackDomain domain, CUpti_CallbackId id) : domain_(domain), id_(id) {
  notify(domain, id, CUPTI_API_ENTER);
  locked([this](State& own) { correlation_ = own.next_correlation++; });
  start_ = client_time();
}

ApiCall::~ApiCall() {
  locked([this](State& all) {
    for (Client& own : all.clients) {
      if (own.enabled.empty()) continue;
      const auto thread = own.system_thread_ids ? static_cast<pthread_t>(::gettid()) : ::pthread_self();
      add_to(own,
             CUpti_ActivityAPI{.kind = domain_ == CUPTI_CB_DOMAIN_DRIVER_API ? CUPTI_ACTIVITY_KIND_DRIVER
                                                                             : CUPTI_ACTIVITY_KIND_RUNTIME,
                               .cbid = id_,
                               .start = start_,
                               .end = client_time(),
                               .processId = static_cast<std::uint32_t>(::getpid()),
                               .threadId = static_cast<std::uint32_t>(thread),
                               .correlationId = correlation_});
    }
  });
  notify(domain_, id_, CUPTI_API_EXIT);
}

void trace(const Work& work, const std::shared_ptr<const Times>& times) {
  const auto add_placed = [&](auto record) {
    record.kind = work.kind;
    record.deviceId = work.device;
    record.streamId = work.stream;
    record.correlationId = work.correlation;
    record.graphId = work.graph;
    locked([&](State& all) {
      for (Client& own : all.clients) add_to(own, record, times);
    });
  };
  const auto direction = static_cast<std::uint8_t>(work.direction);
  switch (work.kind) {
    case CUPTI_ACTIVITY_KIND_MEMCPY:
      return add_placed(CUpti_ActivityMemcpy6{.copyKind = direction, .bytes = work.bytes});
    case CUPTI_ACTIVITY_KIND_MEMCPY2:
      return add_placed(CUpti_ActivityMemcpyPtoP4{.copyKind = direction, .bytes = work.bytes});
    case CUPTI_ACTIVITY_KIND_MEMSET:
      return add_placed(CUpti_ActivityMemset4{.bytes = work.bytes});
    default:
      return add_placed(CUpti_ActivityKernel10{.gridX = 2, .gridY = 3, .gridZ = 4, .name = work.name});
  }
}

bool traces_kernels() {
  const std::scoped_lock lock(state().mutex);
  return std::ranges::any_of(state().clients, [](const Client& each) {
    return each.enabled.contains(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL);
  });
}

void trace(const Work& work, Time start, Time end) { trace(work, std::make_shared<Times>(start, end)); }

void deliver_full_buffers() { hand_over(Flush::full_buffers); }

void skip_to_correlation(std::uint32_t next) {
  locked([&](State& own) { own.next_correlation = next; });
}

void step_wall_clock(Time by) { state().wall_clock_step += by; }

void lose_records(std::size_t count) {
  locked([&](State& own) { own.clients.back().dropped += count; });
}

std::size_t switches_on() {
  std::size_t count = 0;
  locked([&](State& all) {
    for (const Client& own : all.clients) count += own.enabled.size() + own.callbacks.size();
  });
  return count;
}

void load_injection() {
  const char* const path = std::getenv("CUDA_INJECTION64_PATH");
  void* const tool = path != nullptr ? ::dlopen(path, RTLD_LAZY) : nullptr;
  if (tool != nullptr && reinterpret_cast<int (*)()>(::dlsym(tool, "InitializeInjection"))() != 1)
    std::abort();
}

}  // namespace null_device::cupti

using namespace null_device::cupti;

CUptiResult cuptiActivityGetNextRecord(std::uint8_t* buffer, std::size_t valid, CUpti_Activity** record) {
  return real<decltype(cuptiActivityGetNextRecord)>(__func__)(buffer, valid, record);
}

CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain domain, std::uint32_t id, const char** name) {
  return real<decltype(cuptiGetCallbackName)>(__func__)(domain, id, name);
}

CUptiResult cuptiGetResultString(CUptiResult result, const char** text) {
  return real<decltype(cuptiGetResultString)>(__func__)(result, text);
}

CUptiResult cuptiGetVersion(std::uint32_t* version) {
  *version = behaviour().version;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiGetTimestamp(std::uint64_t* time) {
  *time = client_time();
  return CUPTI_SUCCESS;
}

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle* handle, CUpti_CallbackFunc callback, void* argument) {
  if (state().clients.front().subscriber != nullptr) return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
  return unversioned([&](Client& own) { subscribe(own, handle, callback, argument); });
}

CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle handle) {
  return locked([&](State&) {
    client_of(handle).subscriber = nullptr;
    client_of(handle).callbacks.clear();
  });
}

CUptiResult cuptiEnableCallback(std::uint32_t enable, CUpti_SubscriberHandle handle,
                                CUpti_CallbackDomain domain, CUpti_CallbackId id) {
  return locked([&](State&) {
    client_of(handle).callbacks.erase({domain, id});
    if (enable != 0) client_of(handle).callbacks.emplace(domain, id);
  });
}

CUptiResult cuptiSetThreadIdType(CUpti_ActivityThreadIdType type) {
  return unversioned(
      [&](Client& own) { own.system_thread_ids = type == CUPTI_ACTIVITY_THREAD_ID_TYPE_SYSTEM; });
}

CUptiResult cuptiActivityGetAttribute(CUpti_ActivityAttribute attribute, std::size_t* /*size*/, void* value) {
  if (attribute != CUPTI_ACTIVITY_ATTR_PER_THREAD_ACTIVITY_BUFFER) return CUPTI_ERROR_INVALID_PARAMETER;
  return unversioned([&](Client& own) {
    *static_cast<std::uint8_t*>(value) = state().has_buffer_for_each_thread(own) ? 1 : 0;
  });
}

CUptiResult cuptiActivitySetAttribute(CUpti_ActivityAttribute attribute, std::size_t* /*size*/, void* value) {
  return unversioned([&](Client& own) { set_attribute(own, attribute, value); });
}

CUptiResult cuptiActivityRegisterTimestampCallback(CUpti_TimestampCallbackFunc clock) {
  return unversioned([&](Client&) {
    state().clock = clock;
    state().clock_origin = read_both_clocks();
  });
}

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc request,
                                           CUpti_BuffersCallbackCompleteFunc complete) {
  return unversioned([&](Client& own) {
    register_buffers(own, request, [complete](auto... buffer) { complete(nullptr, 0, buffer...); });
  });
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) {
  return unversioned([&](Client& own) { enable(own, kind); });
}

CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind) {
  return unversioned([&](Client& own) { own.enabled.erase(kind); });
}

CUptiResult cuptiActivityFlushAll(std::uint32_t flag) {
  hand_over(flag == CUPTI_ACTIVITY_FLAG_FLUSH_FORCED ? Flush::forced : Flush::ended_buffers);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext /*context*/, std::uint32_t /*stream*/,
                                              std::size_t* dropped) {
  return unversioned([&](Client& own) { *dropped = std::exchange(own.dropped, 0); });
}

// The calls of CUDA 13.3 that let tools share CUPTI. Only the first is in the headers of 13.0.
extern "C" {

CUptiResult cuptiSubscribe_v2(CUpti_SubscriberHandle* handle, CUpti_CallbackFunc callback, void* argument,
                              CUpti_SubscriberParams* parameters) {
  // Sharing is asked for by the byte that follows the fields of 13.0.
  constexpr std::size_t kAllowsOthersAt = 32;
  if (parameters == nullptr || parameters->structSize <= kAllowsOthersAt ||
      reinterpret_cast<const char*>(parameters)[kAllowsOthersAt] == 0)
    return cuptiSubscribe(handle, callback, argument);
  const std::scoped_lock lock(state().mutex);
  if (!behaviour().driver_shares || state().clients.front().subscriber != nullptr)
    return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
  subscribe(state().clients.emplace_back(), handle, callback, argument);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiGetTimestamp_v2(CUpti_SubscriberHandle /*handle*/, std::uint64_t* time) {
  return cuptiGetTimestamp(time);
}

CUptiResult cuptiActivitySetAttribute_v2(CUpti_SubscriberHandle handle, CUpti_ActivityAttribute attribute,
                                         std::size_t* /*size*/, void* value) {
  return locked([&](State&) { set_attribute(client_of(handle), attribute, value); });
}

CUptiResult cuptiActivityRegisterCallbacks_v2(CUpti_SubscriberHandle handle, SharedRequest request,
                                              SharedComplete complete) {
  return locked([&](State&) {
    register_buffers(
        client_of(handle), [request](auto... buffer) { request(buffer..., nullptr); },
        [complete](auto... buffer) { complete(buffer..., nullptr); });
  });
}

CUptiResult cuptiActivityEnable_v2(CUpti_SubscriberHandle handle, CUpti_ActivityKind kind, void* /*fields*/) {
  return locked([&](State&) { enable(client_of(handle), kind); });
}

CUptiResult cuptiActivityDisable_v2(CUpti_SubscriberHandle handle, CUpti_ActivityKind kind,
                                    void* /*fields*/) {
  return locked([&](State&) { client_of(handle).enabled.erase(kind); });
}

CUptiResult cuptiActivityGetNextRecord_v2(CUpti_SubscriberHandle /*handle*/, std::uint8_t* buffer,
                                          std::size_t valid, CUpti_Activity** record) {
  return cuptiActivityGetNextRecord(buffer, valid, record);
}

CUptiResult cuptiActivityGetNumDroppedRecords_v2(CUpti_SubscriberHandle handle, CUcontext /*context*/,
                                                 std::uint32_t /*stream*/, std::size_t* dropped) {
  return locked([&](State&) { *dropped = std::exchange(client_of(handle).dropped, 0); });
}

// Every call is recorded, as by the early releases that lack a filter.
CUptiResult cuptiActivityEnableRuntimeApi_v2(CUpti_SubscriberHandle, CUpti_CallbackId, std::uint8_t) {
  return CUPTI_SUCCESS;
}
CUptiResult cuptiActivityEnableDriverApi_v2(CUpti_SubscriberHandle, CUpti_CallbackId, std::uint8_t) {
  return CUPTI_SUCCESS;
}

}  // extern "C"
