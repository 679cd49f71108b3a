// libcupti, found at run time, behind one interface for its sole client's calls and for those that tools
// share.
#pragma once

#include <cupti_activity.h>
#include <cupti_version.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

namespace ampscope::capture {

class CuptiApi {
 public:
  /// What CUPTI calls. A process has one client.
  struct Client {
    CUpti_CallbackFunc on_call = nullptr;
    CUpti_TimestampCallbackFunc clock = nullptr;
    /// Empty to refuse.
    std::span<std::uint8_t> (*lend_buffer)() = nullptr;
    void (*take_back)(std::span<std::uint8_t> filled) = nullptr;
  };

  /// The job's own CUPTI 12 or 13, else the system's. Null if there is none.
  static std::unique_ptr<CuptiApi> load();

  /// Shares CUPTI with other tools where it can. `follows_profiler` says that the job's profiler has used it
  /// and is idle: Kineto leaves its clock behind, and may stay the subscriber for good.
  CUptiResult attach(const Client& client, bool follows_profiler);
  /// Leaves CUPTI's settings as a first client finds them. Call it with activities off and no buffer lent.
  void detach();

  /// Fails if the job's profiler is the subscriber.
  CUptiResult set_callback(CUpti_CallbackDomain domain, CUpti_CallbackId id, bool enabled) const;
  CUptiResult set_activity(CUpti_ActivityKind kind, bool enabled) const;
  /// Until its domain's activity is next enabled. Early releases of CUDA 12 cannot, and record the call.
  void leave_out(CUpti_CallbackDomain domain, CUpti_CallbackId id) const;

  void flush(std::uint32_t flag) const { calls_.flush(flag); }
  /// Since the last call.
  std::size_t dropped_records() const;
  CUptiResult next_record(std::uint8_t* buffer, std::size_t bytes, CUpti_Activity** record) const;
  void timestamp(std::uint64_t* time) const;
  void callback_name(CUpti_CallbackDomain domain, CUpti_CallbackId id, const char** name) const {
    calls_.callback_name(domain, id, name);
  }
  std::string describe(CUptiResult result) const;

  std::uint32_t version() const { return version_; }
  /// CUPTI's release notes say that from 12.6 Update 2 until 13.1, kernels can have no times if a client
  /// gives it a clock. Its version does not tell the updates of 12.6 apart. A shared CUPTI takes none.
  bool takes_a_clock() const { return version_ < 24 || (version_ >= 130100 && !shared_calls_); }

 private:
  struct Calls {
    decltype(&cuptiGetTimestamp) timestamp = nullptr;
    decltype(&cuptiActivityGetAttribute) get_attribute = nullptr;
    decltype(&cuptiActivitySetAttribute) set_attribute = nullptr;
    decltype(&cuptiGetResultString) result_string = nullptr;
    decltype(&cuptiGetCallbackName) callback_name = nullptr;
    decltype(&cuptiSubscribe) subscribe = nullptr;
    decltype(&cuptiUnsubscribe) unsubscribe = nullptr;
    decltype(&cuptiEnableCallback) enable_callback = nullptr;
    decltype(&cuptiSetThreadIdType) set_thread_id_type = nullptr;
    decltype(&cuptiActivityRegisterTimestampCallback) register_clock = nullptr;
    decltype(&cuptiActivityRegisterCallbacks) register_buffers = nullptr;
    decltype(&cuptiActivityEnable) enable = nullptr;
    decltype(&cuptiActivityDisable) disable = nullptr;
    decltype(&cuptiActivityFlushAll) flush = nullptr;
    decltype(&cuptiActivityGetNextRecord) next_record = nullptr;
    decltype(&cuptiActivityGetNumDroppedRecords) dropped_records = nullptr;
    // Null in early releases of CUDA 12.
    decltype(&cuptiActivityEnableRuntimeApi) enable_runtime_call = nullptr;
    decltype(&cuptiActivityEnableDriverApi) enable_driver_call = nullptr;
  };

  /// The `_v2` calls of CUDA 13.3, which the headers that we build with may lack.
  struct SharedCalls {
    using Handle = CUpti_SubscriberHandle;
    using Request = void (*)(std::uint8_t** buffer, std::size_t* bytes, std::size_t* most_records,
                             void* info);
    using Complete = void (*)(std::uint8_t* buffer, std::size_t bytes, std::size_t filled, void* info);

    CUptiResult (*subscribe)(Handle*, CUpti_CallbackFunc, void* argument, void* parameters) = nullptr;
    CUptiResult (*timestamp)(Handle, std::uint64_t*) = nullptr;
    CUptiResult (*set_attribute)(Handle, CUpti_ActivityAttribute, std::size_t*, void*) = nullptr;
    CUptiResult (*register_buffers)(Handle, Request, Complete) = nullptr;
    CUptiResult (*enable)(Handle, CUpti_ActivityKind, void* fields) = nullptr;
    CUptiResult (*disable)(Handle, CUpti_ActivityKind, void* fields) = nullptr;
    CUptiResult (*next_record)(Handle, std::uint8_t*, std::size_t, CUpti_Activity**) = nullptr;
    CUptiResult (*dropped_records)(Handle, CUcontext, std::uint32_t, std::size_t*) = nullptr;
    CUptiResult (*enable_runtime_call)(Handle, CUpti_CallbackId, std::uint8_t) = nullptr;
    CUptiResult (*enable_driver_call)(Handle, CUpti_CallbackId, std::uint8_t) = nullptr;
  };

  bool bind(void* library, std::string_view path);
  CUptiResult attach_shared();
  CUptiResult attach_alone(bool follows_profiler);
  void set_buffer_for_each_thread(std::uint8_t value) const;
  void unsubscribe();

  std::uint32_t version_ = 0;
  Calls calls_;
  std::optional<SharedCalls> shared_calls_;
  std::atomic<CUpti_SubscriberHandle> subscriber_{nullptr};
  std::atomic<bool> is_shared_{false};
  std::uint8_t had_buffer_for_each_thread_ = 0;
};

}  // namespace ampscope::capture
