#include "tracer/capture/library/cupti_api.hpp"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>
#include <chrono>
#include <type_traits>

#include "tracer/capture/cupti_search.hpp"

namespace ampscope::capture {
namespace {

std::vector<std::string> loaded_libraries() {
  std::vector<std::string> paths;
  ::dl_iterate_phdr(
      [](dl_phdr_info* library, std::size_t, void* found) {
        static_cast<std::vector<std::string>*>(found)->emplace_back(library->dlpi_name);
        return 0;
      },
      &paths);
  return paths;
}

constexpr std::uint32_t kFirstToShare = 130300;
/// CUPTI_ACTIVITY_ATTR_THREAD_ID_TYPE, from CUDA 13.3.
constexpr auto kThreadIdAttribute = static_cast<CUpti_ActivityAttribute>(21);

/// CUpti_SubscriberParams, as from CUDA 13.3.
struct SubscriberParameters {
  std::size_t bytes = sizeof(SubscriberParameters);
  const char* name = "ampscope";
  char* other_name = nullptr;
  std::size_t other_name_bytes = 0;
  std::uint8_t allows_others = 1;
  std::uint8_t padding[7] = {};
};

/// CUPTI's callbacks for buffers carry no argument of ours.
CuptiApi::Client current_client;

void request_buffer(std::uint8_t** buffer, std::size_t* bytes, std::size_t* most_records) {
  const std::span<std::uint8_t> lent = current_client.lend_buffer();
  *buffer = lent.data();
  *bytes = lent.size();
  *most_records = 0;
}

/// CUPTI's own clock. One that was registered cannot be removed, only replaced.
std::uint64_t wall_clock() {
  const std::chrono::nanoseconds time = std::chrono::system_clock::now().time_since_epoch();
  return static_cast<std::uint64_t>(time.count());
}

}  // namespace

bool CuptiApi::bind(void* library, std::string_view path) {
  const auto find = [library](auto& function, const char* name) {
    function = reinterpret_cast<std::remove_reference_t<decltype(function)>>(::dlsym(library, name));
    return function != nullptr;
  };
  decltype(&cuptiGetVersion) get_version = nullptr;
  Calls& api = calls_;
  find(api.enable_runtime_call, "cuptiActivityEnableRuntimeApi");
  find(api.enable_driver_call, "cuptiActivityEnableDriverApi");
  const bool complete =
      find(get_version, "cuptiGetVersion") && find(api.result_string, "cuptiGetResultString") &&
      find(api.callback_name, "cuptiGetCallbackName") && find(api.subscribe, "cuptiSubscribe") &&
      find(api.unsubscribe, "cuptiUnsubscribe") && find(api.enable_callback, "cuptiEnableCallback") &&
      find(api.get_attribute, "cuptiActivityGetAttribute") && find(api.timestamp, "cuptiGetTimestamp") &&
      find(api.set_attribute, "cuptiActivitySetAttribute") &&
      find(api.set_thread_id_type, "cuptiSetThreadIdType") &&
      find(api.register_clock, "cuptiActivityRegisterTimestampCallback") &&
      find(api.register_buffers, "cuptiActivityRegisterCallbacks") &&
      find(api.enable, "cuptiActivityEnable") && find(api.disable, "cuptiActivityDisable") &&
      find(api.flush, "cuptiActivityFlushAll") && find(api.next_record, "cuptiActivityGetNextRecord") &&
      find(api.dropped_records, "cuptiActivityGetNumDroppedRecords");
  if (!complete || get_version(&version_) != CUPTI_SUCCESS || !is_supported_cupti(path, version_))
    return false;

  SharedCalls shared;
  if (version_ >= kFirstToShare && find(shared.subscribe, "cuptiSubscribe_v2") &&
      find(shared.timestamp, "cuptiGetTimestamp_v2") &&
      find(shared.set_attribute, "cuptiActivitySetAttribute_v2") &&
      find(shared.register_buffers, "cuptiActivityRegisterCallbacks_v2") &&
      find(shared.enable, "cuptiActivityEnable_v2") && find(shared.disable, "cuptiActivityDisable_v2") &&
      find(shared.next_record, "cuptiActivityGetNextRecord_v2") &&
      find(shared.dropped_records, "cuptiActivityGetNumDroppedRecords_v2") &&
      find(shared.enable_runtime_call, "cuptiActivityEnableRuntimeApi_v2") &&
      find(shared.enable_driver_call, "cuptiActivityEnableDriverApi_v2"))
    shared_calls_ = shared;
  return true;
}

std::unique_ptr<CuptiApi> CuptiApi::load() {
  const std::vector<std::string> loaded = loaded_libraries();
  for (const std::string& candidate : cupti_candidates(loaded)) {
    void* const library = ::dlopen(candidate.c_str(), RTLD_LAZY | RTLD_LOCAL);
    if (library == nullptr) continue;
    if (auto api = std::make_unique<CuptiApi>(); api->bind(library, candidate)) return api;
    ::dlclose(library);
    // A second copy beside the job's own would fight it for the driver.
    if (std::ranges::find(loaded, candidate) != loaded.end()) break;
  }
  return nullptr;
}

CUptiResult CuptiApi::attach(const Client& client, bool follows_profiler) {
  if (current_client.on_call == nullptr) current_client = client;
  if (follows_profiler && !takes_a_clock()) calls_.register_clock(wall_clock);
  // Sharing fails with a driver before r610, and beside a user of the older calls.
  if (shared_calls_ && attach_shared() == CUPTI_SUCCESS) return CUPTI_SUCCESS;
  unsubscribe();
  const CUptiResult result = attach_alone(follows_profiler);
  if (result != CUPTI_SUCCESS) unsubscribe();
  return result;
}

CUptiResult CuptiApi::attach_shared() {
  SubscriberParameters parameters;
  CUpti_SubscriberHandle handle = nullptr;
  if (const CUptiResult result =
          shared_calls_->subscribe(&handle, current_client.on_call, nullptr, &parameters))
    return result;
  subscriber_ = handle;
  is_shared_ = true;
  CUpti_ActivityThreadIdType type = CUPTI_ACTIVITY_THREAD_ID_TYPE_SYSTEM;
  std::size_t bytes = sizeof type;
  if (const CUptiResult result = shared_calls_->set_attribute(handle, kThreadIdAttribute, &bytes, &type))
    return result;
  set_buffer_for_each_thread(0);
  return shared_calls_->register_buffers(
      handle,
      [](std::uint8_t** buffer, std::size_t* size, std::size_t* most, void*) {
        request_buffer(buffer, size, most);
      },
      [](std::uint8_t* buffer, std::size_t, std::size_t filled, void*) {
        current_client.take_back({buffer, filled});
      });
}

CUptiResult CuptiApi::attach_alone(bool follows_profiler) {
  // Activities need no subscriber, but only subscribing tells whether another tool is here.
  CUpti_SubscriberHandle handle = nullptr;
  const CUptiResult subscribed = calls_.subscribe(&handle, current_client.on_call, nullptr);
  if (subscribed == CUPTI_SUCCESS) {
    subscriber_ = handle;
  } else if (!follows_profiler || subscribed != CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED) {
    return subscribed;
  }
  // Without these two, no kernel could be joined to a range.
  if (takes_a_clock()) {
    if (const CUptiResult result = calls_.register_clock(current_client.clock)) return result;
  }
  if (const CUptiResult result = calls_.set_thread_id_type(CUPTI_ACTIVITY_THREAD_ID_TYPE_SYSTEM))
    return result;
  std::size_t bytes = sizeof had_buffer_for_each_thread_;
  calls_.get_attribute(CUPTI_ACTIVITY_ATTR_PER_THREAD_ACTIVITY_BUFFER, &bytes, &had_buffer_for_each_thread_);
  set_buffer_for_each_thread(0);
  return calls_.register_buffers(
      request_buffer, [](CUcontext, std::uint32_t, std::uint8_t* buffer, std::size_t, std::size_t filled) {
        current_client.take_back({buffer, filled});
      });
}

/// NCCL launches each group of a non-blocking communicator from a new thread, and a buffer for each would
/// drain the pool. Before CUDA 12.3 this fails, and threads share their buffers anyway.
void CuptiApi::set_buffer_for_each_thread(std::uint8_t value) const {
  constexpr CUpti_ActivityAttribute kAttribute = CUPTI_ACTIVITY_ATTR_PER_THREAD_ACTIVITY_BUFFER;
  std::size_t bytes = sizeof value;
  is_shared_ ? shared_calls_->set_attribute(subscriber_, kAttribute, &bytes, &value)
             : calls_.set_attribute(kAttribute, &bytes, &value);
}

void CuptiApi::detach() {
  if (!is_shared_) {
    if (takes_a_clock()) calls_.register_clock(wall_clock);
    // Kineto knows threads by their pthread ids.
    calls_.set_thread_id_type(CUPTI_ACTIVITY_THREAD_ID_TYPE_DEFAULT);
    set_buffer_for_each_thread(had_buffer_for_each_thread_);
  }
  unsubscribe();
}

void CuptiApi::unsubscribe() {
  is_shared_ = false;
  if (CUpti_SubscriberHandle handle = subscriber_.exchange(nullptr)) calls_.unsubscribe(handle);
}

CUptiResult CuptiApi::set_callback(CUpti_CallbackDomain domain, CUpti_CallbackId id, bool enabled) const {
  if (subscriber_ == nullptr) return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
  return calls_.enable_callback(enabled ? 1 : 0, subscriber_, domain, id);
}

CUptiResult CuptiApi::set_activity(CUpti_ActivityKind kind, bool enabled) const {
  if (is_shared_)
    return (enabled ? shared_calls_->enable : shared_calls_->disable)(subscriber_, kind, nullptr);
  return (enabled ? calls_.enable : calls_.disable)(kind);
}

void CuptiApi::leave_out(CUpti_CallbackDomain domain, CUpti_CallbackId id) const {
  const bool is_runtime = domain == CUPTI_CB_DOMAIN_RUNTIME_API;
  if (is_shared_) {
    (is_runtime ? shared_calls_->enable_runtime_call : shared_calls_->enable_driver_call)(subscriber_, id, 0);
  } else if (const auto enable = is_runtime ? calls_.enable_runtime_call : calls_.enable_driver_call) {
    enable(id, 0);
  }
}

std::size_t CuptiApi::dropped_records() const {
  std::size_t dropped = 0;
  const CUptiResult result = is_shared_ ? shared_calls_->dropped_records(subscriber_, nullptr, 0, &dropped)
                                        : calls_.dropped_records(nullptr, 0, &dropped);
  return result == CUPTI_SUCCESS ? dropped : 0;
}

CUptiResult CuptiApi::next_record(std::uint8_t* buffer, std::size_t bytes, CUpti_Activity** record) const {
  return is_shared_ ? shared_calls_->next_record(subscriber_, buffer, bytes, record)
                    : calls_.next_record(buffer, bytes, record);
}

void CuptiApi::timestamp(std::uint64_t* time) const {
  is_shared_ ? shared_calls_->timestamp(subscriber_, time) : calls_.timestamp(time);
}

std::string CuptiApi::describe(CUptiResult result) const {
  const char* name = nullptr;
  calls_.result_string(result, &name);
  return name != nullptr ? name : "CUPTI error " + std::to_string(result);
}

}  // namespace ampscope::capture
