#include "cupti_stand_in.hpp"

#include <cupti_version.h>
#include <dlfcn.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <set>
#include <thread>
#include <utility>
#include <vector>

namespace {

struct Buffer {
  std::uint8_t* data = nullptr;
  std::size_t size = 0;
  std::size_t used = 0;
  std::size_t records = 0;
};

struct State {
  std::recursive_mutex mutex;
  stand_in::Behaviour behaviour;
  CUpti_CallbackFunc subscriber = nullptr;
  std::set<std::pair<CUpti_CallbackDomain, CUpti_CallbackId>> callbacks;
  CUpti_TimestampCallbackFunc clock = nullptr;
  bool system_thread_ids = false;
  CUpti_BuffersCallbackRequestFunc request = nullptr;
  CUpti_BuffersCallbackCompleteFunc complete = nullptr;
  std::set<CUpti_ActivityKind> enabled;
  std::map<std::thread::id, Buffer> open;
  std::vector<Buffer> full;
  std::uint32_t correlation = 0;
  std::size_t dropped = 0;
};
State& state = *new State;

template <typename Function>
Function* real(const char* name) {
  static void* const library = ::dlopen(REAL_CUPTI, RTLD_LAZY | RTLD_LOCAL);
  if (library == nullptr) {
    std::fprintf(stderr, "the stand-in needs the real libcupti: %s\n", ::dlerror());
    std::abort();
  }
  return reinterpret_cast<Function*>(::dlsym(library, name));
}

template <typename Record>
void add(const Record& record) {
  const std::scoped_lock lock(state.mutex);
  Buffer& buffer = state.open[std::this_thread::get_id()];
  if (std::size_t most = 0; buffer.data == nullptr) state.request(&buffer.data, &buffer.size, &most);
  if (buffer.data == nullptr) {
    ++state.dropped;
    return;
  }
  std::memcpy(buffer.data + buffer.used, &record, sizeof record);
  buffer.used += sizeof record;
  if (++buffer.records == state.behaviour.records_a_buffer) state.full.push_back(std::exchange(buffer, {}));
}

void hand_over(bool also_open) {
  static std::mutex one_at_a_time;
  const std::scoped_lock delivering(one_at_a_time);
  std::unique_lock lock(state.mutex);
  std::vector<Buffer> buffers = std::exchange(state.full, {});
  for (auto& [thread, buffer] : state.open) {
    if (also_open && buffer.data != nullptr) buffers.push_back(std::exchange(buffer, {}));
  }
  const CUpti_BuffersCallbackCompleteFunc complete = state.complete;
  lock.unlock();
  for (; !buffers.empty(); buffers.pop_back()) {
    complete(nullptr, 0, buffers.back().data, buffers.back().size, buffers.back().used);
  }
}

void notify(CUpti_CallbackDomain domain, CUpti_CallbackId id, CUpti_ApiCallbackSite site) {
  const CUpti_CallbackData data{.callbackSite = site};
  if (state.callbacks.contains({domain, id})) state.subscriber(nullptr, domain, id, &data);
}

template <typename Record>
void add_transfer(Record record, std::uint32_t correlation, std::uint64_t bytes, std::uint64_t start,
                  std::uint64_t end) {
  record.bytes = bytes;
  record.start = start;
  record.end = end;
  record.streamId = 7;
  record.correlationId = correlation;
  add(record);
}

}  // namespace

namespace stand_in {

void configure(const Behaviour& behaviour) { state.behaviour = behaviour; }

std::uint64_t now() {
  return state.clock != nullptr ? state.clock() : std::chrono::system_clock::now().time_since_epoch().count();
}

std::uint32_t call(CUpti_CallbackDomain domain, CUpti_CallbackId id) {
  const auto kind =
      domain == CUPTI_CB_DOMAIN_DRIVER_API ? CUPTI_ACTIVITY_KIND_DRIVER : CUPTI_ACTIVITY_KIND_RUNTIME;
  notify(domain, id, CUPTI_API_ENTER);
  std::uint32_t correlation = 0;
  if (const std::scoped_lock lock(state.mutex); state.enabled.contains(kind)) {
    correlation = ++state.correlation;
    const auto thread = static_cast<std::uint32_t>(state.system_thread_ids ? ::gettid() : ::pthread_self());
    add(CUpti_ActivityAPI{kind, id, now(), now(), static_cast<std::uint32_t>(::getpid()), thread, correlation,
                          0});
  }
  notify(domain, id, CUPTI_API_EXIT);
  return correlation;
}

void kernel(std::uint32_t correlation, const char* name, std::uint32_t stream, std::uint64_t start,
            std::uint64_t end, std::uint32_t graph) {
  if (correlation == 0) return;
  add(CUpti_ActivityKernel10{.kind = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL,
                             .start = start,
                             .end = end,
                             .streamId = stream,
                             .gridX = 2,
                             .gridY = 3,
                             .gridZ = 4,
                             .correlationId = correlation,
                             .name = name,
                             .graphId = graph});
}

void copy(std::uint32_t correlation, CUpti_ActivityKind kind, std::uint64_t bytes, std::uint64_t start,
          std::uint64_t end) {
  if (correlation == 0) return;
  if (kind == CUPTI_ACTIVITY_KIND_MEMSET) {
    add_transfer(CUpti_ActivityMemset4{.kind = kind}, correlation, bytes, start, end);
  } else if (kind == CUPTI_ACTIVITY_KIND_MEMCPY2) {
    add_transfer(CUpti_ActivityMemcpyPtoP4{.kind = kind, .copyKind = CUPTI_ACTIVITY_MEMCPY_KIND_PTOP},
                 correlation, bytes, start, end);
  } else {
    add_transfer(CUpti_ActivityMemcpy6{.kind = kind, .copyKind = CUPTI_ACTIVITY_MEMCPY_KIND_HTOD},
                 correlation, bytes, start, end);
  }
}

void deliver() {
  if (!state.behaviour.withholds) hand_over(false);
}

void lose_records(std::size_t count) {
  const std::scoped_lock lock(state.mutex);
  state.dropped += count;
}

}  // namespace stand_in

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
  *version = state.behaviour.version;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle* /*handle*/, CUpti_CallbackFunc callback,
                           void* /*argument*/) {
  if (state.subscriber != nullptr) return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
  state.subscriber = callback;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle /*handle*/) {
  state.subscriber = nullptr;
  state.callbacks.clear();
  return CUPTI_SUCCESS;
}

CUptiResult cuptiEnableCallback(std::uint32_t /*enable*/, CUpti_SubscriberHandle /*handle*/,
                                CUpti_CallbackDomain domain, CUpti_CallbackId id) {
  state.callbacks.emplace(domain, id);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiSetThreadIdType(CUpti_ActivityThreadIdType type) {
  state.system_thread_ids = type == CUPTI_ACTIVITY_THREAD_ID_TYPE_SYSTEM;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityRegisterTimestampCallback(CUpti_TimestampCallbackFunc clock) {
  // CUPTI's documentation asks for this order.
  if (!state.enabled.empty()) std::abort();
  state.clock = clock;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc request,
                                           CUpti_BuffersCallbackCompleteFunc complete) {
  const std::scoped_lock lock(state.mutex);
  state.request = request;
  state.complete = complete;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) {
  // These would slow the job down, or hide its kernels.
  if (kind == CUPTI_ACTIVITY_KIND_KERNEL || kind == CUPTI_ACTIVITY_KIND_GRAPH_TRACE) std::abort();
  const std::scoped_lock lock(state.mutex);
  state.enabled.insert(kind);
  if (kind == CUPTI_ACTIVITY_KIND_DEVICE) {
    add(CUpti_ActivityDevice5{.kind = kind, .uuid = {{1, 2}}, .name = "Scripted GPU", .isCudaVisible = 1});
  }
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind) {
  const std::scoped_lock lock(state.mutex);
  state.enabled.erase(kind);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityFlushAll(std::uint32_t flag) {
  if (flag == CUPTI_ACTIVITY_FLAG_FLUSH_FORCED || !state.behaviour.withholds) hand_over(true);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext /*context*/, std::uint32_t /*stream*/,
                                              std::size_t* dropped) {
  const std::scoped_lock lock(state.mutex);
  *dropped = std::exchange(state.dropped, 0);
  return CUPTI_SUCCESS;
}
