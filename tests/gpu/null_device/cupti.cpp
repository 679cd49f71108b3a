// CUPTI's activity and callback interfaces. Buffers hold CUPTI's own structs, and the real libcupti iterates
// over them and names the calls.
#include "cupti.hpp"

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <list>
#include <map>
#include <mutex>
#include <optional>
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

struct State {
  std::recursive_mutex mutex;
  std::mutex delivery_mutex;
  Behaviour behaviour;
  CUpti_CallbackFunc subscriber = nullptr;
  void* subscriber_argument = nullptr;
  std::set<std::pair<CUpti_CallbackDomain, CUpti_CallbackId>> callbacks;
  std::atomic<CUpti_TimestampCallbackFunc> clock = nullptr;
  std::atomic<Time> wall_clock_step = 0;
  ClockPair clock_origin;
  bool system_thread_ids = false;
  std::optional<bool> buffer_for_each_thread;
  CUpti_BuffersCallbackRequestFunc request = nullptr;
  CUpti_BuffersCallbackCompleteFunc complete = nullptr;
  std::set<CUpti_ActivityKind> enabled;
  std::map<pid_t, Buffer> open;
  std::list<Buffer> full;
  std::uint32_t next_correlation = 1;
  std::size_t dropped = 0;
};
State& state() { return immortal<State>(); }

template <typename Change>
CUptiResult locked(Change change) {
  const std::scoped_lock lock(state().mutex);
  change(state());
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
void add(const Record& record, const std::shared_ptr<const Times>& times = nullptr) {
  locked([&](State& own) {
    if (!own.enabled.contains(record.kind) || own.request == nullptr) return;
    const bool apart = own.buffer_for_each_thread.value_or(own.behaviour.version >= 130000);
    Buffer& buffer = own.open[apart ? ::gettid() : 0];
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
    if (++buffer.records == own.behaviour.records_a_buffer || buffer.size - buffer.used < kLargestRecord)
      own.full.push_back(std::exchange(buffer, {}));
  });
}

enum class Flush { full_buffers, ended_buffers, forced };

/// Newest first, since CUPTI promises no order.
void hand_over(Flush flush) {
  const std::scoped_lock one_at_a_time(state().delivery_mutex);
  std::vector<Buffer> leaving;
  CUpti_BuffersCallbackCompleteFunc complete = nullptr;
  ClockPair origin;
  locked([&](State& own) {
    complete = own.complete;
    origin = own.clock_origin;
    const auto take = [&](Buffer& buffer) {
      if (flush != Flush::forced && (own.behaviour.withholds || !buffer.has_ended())) return false;
      if (buffer.data != nullptr) leaving.push_back(std::move(buffer));
      return true;
    };
    own.full.remove_if(take);
    for (auto entry = own.open.begin(); flush != Flush::full_buffers && entry != own.open.end();)
      entry = take(entry->second) ? own.open.erase(entry) : std::next(entry);
  });
  for (; !leaving.empty(); leaving.pop_back()) {
    const Buffer& buffer = leaving.back();
    write_times(buffer, origin);
    complete(nullptr, 0, buffer.data, buffer.size, buffer.used);
  }
}

void notify(CUpti_CallbackDomain domain, CUpti_CallbackId id, CUpti_ApiCallbackSite site) {
  CUpti_CallbackFunc subscriber = nullptr;
  locked([&](State& own) {
    if (own.callbacks.contains({domain, id})) subscriber = own.subscriber;
  });
  const CUpti_CallbackData data{.callbackSite = site};
  if (subscriber != nullptr) subscriber(state().subscriber_argument, domain, id, &data);
}

}  // namespace

Behaviour& behaviour() { return state().behaviour; }

ApiCall::ApiCall(CUpti_CallbackDomain domain, CUpti_CallbackId id) : domain_(domain), id_(id) {
  notify(domain, id, CUPTI_API_ENTER);
  locked([this](State& own) { correlation_ = own.next_correlation++; });
  start_ = client_time();
}

ApiCall::~ApiCall() {
  const auto thread = state().system_thread_ids ? static_cast<pthread_t>(::gettid()) : ::pthread_self();
  add(CUpti_ActivityAPI{.kind = domain_ == CUPTI_CB_DOMAIN_DRIVER_API ? CUPTI_ACTIVITY_KIND_DRIVER
                                                                      : CUPTI_ACTIVITY_KIND_RUNTIME,
                        .cbid = id_,
                        .start = start_,
                        .end = client_time(),
                        .processId = static_cast<std::uint32_t>(::getpid()),
                        .threadId = static_cast<std::uint32_t>(thread),
                        .correlationId = correlation_});
  notify(domain_, id_, CUPTI_API_EXIT);
}

void trace(const Work& work, const std::shared_ptr<const Times>& times) {
  const auto add_placed = [&](auto record) {
    record.kind = work.kind;
    record.deviceId = work.device;
    record.streamId = work.stream;
    record.correlationId = work.correlation;
    record.graphId = work.graph;
    add(record, times);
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

void trace(const Work& work, Time start, Time end) { trace(work, std::make_shared<Times>(start, end)); }

void deliver_full_buffers() { hand_over(Flush::full_buffers); }

void skip_to_correlation(std::uint32_t next) {
  locked([&](State& own) { own.next_correlation = next; });
}

void step_wall_clock(Time by) { state().wall_clock_step += by; }

void lose_records(std::size_t count) {
  locked([&](State& own) { own.dropped += count; });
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

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle* /*handle*/, CUpti_CallbackFunc callback, void* argument) {
  if (state().subscriber != nullptr) return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
  return locked([&](State& own) {
    own.subscriber = callback;
    own.subscriber_argument = argument;
  });
}

CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle /*handle*/) {
  return locked([](State& own) {
    own.subscriber = nullptr;
    own.callbacks.clear();
  });
}

CUptiResult cuptiEnableCallback(std::uint32_t enable, CUpti_SubscriberHandle /*handle*/,
                                CUpti_CallbackDomain domain, CUpti_CallbackId id) {
  return locked([&](State& own) {
    own.callbacks.erase({domain, id});
    if (enable != 0) own.callbacks.emplace(domain, id);
  });
}

CUptiResult cuptiSetThreadIdType(CUpti_ActivityThreadIdType type) {
  return locked([&](State& own) { own.system_thread_ids = type == CUPTI_ACTIVITY_THREAD_ID_TYPE_SYSTEM; });
}

CUptiResult cuptiActivitySetAttribute(CUpti_ActivityAttribute attribute, std::size_t* /*size*/, void* value) {
  if (attribute != CUPTI_ACTIVITY_ATTR_PER_THREAD_ACTIVITY_BUFFER) return CUPTI_SUCCESS;
  return locked([&](State& own) { own.buffer_for_each_thread = *static_cast<std::uint8_t*>(value) != 0; });
}

CUptiResult cuptiActivityRegisterTimestampCallback(CUpti_TimestampCallbackFunc clock) {
  return locked([&](State& own) {
    own.clock = clock;
    own.clock_origin = read_both_clocks();
  });
}

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc request,
                                           CUpti_BuffersCallbackCompleteFunc complete) {
  return locked([&](State& own) {
    own.request = request;
    own.complete = complete;
    if (own.clock_origin.ours == 0) own.clock_origin = read_both_clocks();
  });
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) {
  // These would run kernels one at a time, or hide those of a graph.
  if (kind == CUPTI_ACTIVITY_KIND_KERNEL || kind == CUPTI_ACTIVITY_KIND_GRAPH_TRACE) std::abort();
  locked([&](State& own) { own.enabled.insert(kind); });
  if (kind != CUPTI_ACTIVITY_KIND_DEVICE) return CUPTI_SUCCESS;
  for (int device = 0; device < null_device::kDevices; ++device) {
    add(CUpti_ActivityDevice5{.kind = kind,
                              .id = static_cast<std::uint32_t>(device),
                              .uuid = {{1, static_cast<char>(device)}},
                              .name = null_device::kDeviceName,
                              .isCudaVisible = 1});
  }
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind) {
  return locked([&](State& own) { own.enabled.erase(kind); });
}

CUptiResult cuptiActivityFlushAll(std::uint32_t flag) {
  hand_over(flag == CUPTI_ACTIVITY_FLAG_FLUSH_FORCED ? Flush::forced : Flush::ended_buffers);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext /*context*/, std::uint32_t /*stream*/,
                                              std::size_t* dropped) {
  return locked([&](State& own) { *dropped = std::exchange(own.dropped, 0); });
}
