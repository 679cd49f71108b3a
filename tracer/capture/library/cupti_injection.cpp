// What CUDA calls as it starts. Nothing here synchronises, or makes a CUDA event or context.
#include <cupti_driver_cbid.h>
#include <cupti_runtime_cbid.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <memory>

#include "tracer/capture/library/cupti_decoder.hpp"
#include "tracer/capture/library/guest.hpp"

namespace ampscope::capture {
namespace {

constexpr std::size_t kBufferBytes = 1 << 20;
constexpr std::size_t kMaxBuffers = 128;
constexpr std::chrono::seconds kFlushPeriod{1};
/// CUDA 12.9. Earlier releases are not known to survive a refused request for a buffer.
constexpr std::uint32_t kFirstToAcceptRefusal = 27;

/// Not KERNEL, which runs kernels one at a time, nor GRAPH_TRACE, which hides a graph's kernels. NCCL
/// launches through the driver.
constexpr CUpti_ActivityKind kKinds[] = {CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_MEMCPY,
                                         CUPTI_ACTIVITY_KIND_MEMCPY2,           CUPTI_ACTIVITY_KIND_MEMSET,
                                         CUPTI_ACTIVITY_KIND_RUNTIME,           CUPTI_ACTIVITY_KIND_DRIVER};

class Session {
 public:
  Session(const CuptiApi& api, Recorder& recorder)
      : api_(api), recorder_(recorder), decoder_(api_, recorder) {}

  void start();

 private:
  /// CUPTI's callbacks carry no argument of ours. A forked child must leave the parent's session alone.
  template <typename Work>
  static void with_session(Work work) {
    Session* const session = current_;
    if (session->recorder_.pid() == static_cast<std::uint64_t>(::getpid())) guarded([&] { work(*session); });
  }

  CUptiResult attach();
  void refuse(CUptiResult result);
  void on_call(CUpti_CallbackDomain domain, CUpti_CallbackId id, const CUpti_CallbackData& call);
  void set_enabled(bool enabled);
  std::uint8_t* lend_buffer();
  void take_back(std::span<std::uint8_t> filled);
  void count_dropped();
  bool flush_once();
  void finish();

  static inline std::atomic<Session*> current_{nullptr};

  const CuptiApi api_;
  Recorder& recorder_;
  const std::int64_t started_ = recorder_.now();
  CUpti_SubscriberHandle subscriber_ = nullptr;
  std::atomic<bool> enabled_{false};
  std::atomic<bool> given_up_{false};
  std::atomic<std::int64_t> last_synchronised_{0};

  std::mutex pool_mutex_;
  std::vector<std::unique_ptr<std::uint64_t[]>> buffers_;
  std::vector<std::uint8_t*> free_;
  bool exhausted_ = false;
  std::atomic<bool> over_cap_{false};

  std::mutex decoder_mutex_;
  CuptiDecoder decoder_;

  std::mutex flush_mutex_;
  bool finished_ = false;
  bool any_dropped_ = false;
};

void Session::start() {
  current_ = this;
  const CUpti_CallbackFunc callback = [](void*, CUpti_CallbackDomain domain, CUpti_CallbackId id,
                                         const void* data) {
    with_session(
        [&](Session& self) { self.on_call(domain, id, *static_cast<const CUpti_CallbackData*>(data)); });
  };
  // Activities need no subscriber, but only subscribing tells whether another tool is here.
  if (const CUptiResult result = api_.subscribe(&subscriber_, callback, nullptr)) return refuse(result);
  if (const CUptiResult result = attach()) {
    api_.unsubscribe(subscriber_);
    return refuse(result);
  }
  recorder_.file().header(&spool::ProcessHeader::gpu_unflushed_since) = started_;
  recorder_.watch_window([](bool open) { current_.load()->set_enabled(open); });
  std::atexit([] { with_session([](Session& self) { self.finish(); }); });
  start_background_thread("ampscope-cupti", [this] {
    guarded([this] {
      do std::this_thread::sleep_for(kFlushPeriod);
      while (flush_once());
    });
  });
}

CUptiResult Session::attach() {
  const auto request = [](std::uint8_t** buffer, std::size_t* bytes, std::size_t* max_records) {
    *buffer = nullptr;
    with_session([&](Session& self) { *buffer = self.lend_buffer(); });
    *bytes = *buffer != nullptr ? kBufferBytes : 0;
    *max_records = 0;
  };
  const auto complete = [](CUcontext, std::uint32_t, std::uint8_t* buffer, std::size_t, std::size_t filled) {
    with_session([&](Session& self) { self.take_back({buffer, filled}); });
  };
  const auto clock = [] { return static_cast<std::uint64_t>(current_.load()->recorder_.now()); };

  // Without these two, no kernel could be joined to a range.
  if (!api_.takes_a_clock()) {
    decoder_.compare_clocks();
  } else if (const CUptiResult result = api_.register_clock(clock)) {
    return result;
  }
  if (const CUptiResult result = api_.set_thread_id_type(CUPTI_ACTIVITY_THREAD_ID_TYPE_SYSTEM)) return result;
  // NCCL launches each group of a non-blocking communicator from a new thread, and a buffer for each would
  // drain the pool. Before CUDA 12.3 this fails, and threads share their buffers anyway.
  std::uint8_t buffer_for_each_thread = 0;
  std::size_t attribute_bytes = sizeof buffer_for_each_thread;
  api_.set_attribute(CUPTI_ACTIVITY_ATTR_PER_THREAD_ACTIVITY_BUFFER, &attribute_bytes,
                     &buffer_for_each_thread);
  if (const CUptiResult result = api_.register_buffers(request, complete)) return result;
  api_.enable(CUPTI_ACTIVITY_KIND_DEVICE);
  api_.enable_callback(1, subscriber_, CUPTI_CB_DOMAIN_RUNTIME_API,
                       CUPTI_RUNTIME_TRACE_CBID_cudaDeviceSynchronize_v3020);
  if (recorder_.file().request().window != spool::Window::cuda_profiler_api) return CUPTI_SUCCESS;
  for (const auto id : {CUPTI_DRIVER_TRACE_CBID_cuProfilerStart, CUPTI_DRIVER_TRACE_CBID_cuProfilerStop}) {
    if (const CUptiResult result = api_.enable_callback(1, subscriber_, CUPTI_CB_DOMAIN_DRIVER_API, id))
      return result;
  }
  return CUPTI_SUCCESS;
}

void Session::refuse(CUptiResult result) {
  given_up_ = true;
  const std::string cause =
      result == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED
          ? "another tool, such as nsys or torch.profiler, holds CUPTI; record without it, or pass --no-cupti"
          : "CUPTI cannot start (" + api_.describe(result) +
                "); `ampscope doctor` says what this machine lacks";
  recorder_.note_and_warn("cupti_unavailable",
                          "kernels are not recorded, but ranges and collectives are: " + cause);
}

void Session::on_call(CUpti_CallbackDomain domain, CUpti_CallbackId id, const CUpti_CallbackData& call) {
  const bool entering = call.callbackSite == CUPTI_API_ENTER;
  if (domain == CUPTI_CB_DOMAIN_RUNTIME_API) {
    if (entering && enabled_) last_synchronised_ = recorder_.now();
  } else if (id == CUPTI_DRIVER_TRACE_CBID_cuProfilerStart) {
    if (!entering) recorder_.set_window(true);
  } else if (entering) {
    recorder_.set_window(false);
  }
}

void Session::set_enabled(bool enabled) {
  if ((enabled && given_up_) || enabled_.exchange(enabled) == enabled) return;
  for (const CUpti_ActivityKind kind : kKinds) {
    const CUptiResult result = enabled ? api_.enable(kind) : api_.disable(kind);
    if (enabled && result != CUPTI_SUCCESS) {
      // Kernels without their launches, or the reverse, would only mislead.
      set_enabled(false);
      return refuse(result);
    }
  }
  if (!enabled || api_.enable_runtime_call == nullptr || api_.enable_driver_call == nullptr) return;
  for (const auto id : CuptiDecoder::trivial_calls(CUPTI_CB_DOMAIN_RUNTIME_API))
    api_.enable_runtime_call(id, 0);
  for (const auto id : CuptiDecoder::trivial_calls(CUPTI_CB_DOMAIN_DRIVER_API))
    api_.enable_driver_call(id, 0);
}

std::uint8_t* Session::lend_buffer() {
  const std::scoped_lock lock(pool_mutex_);
  const bool at_cap = free_.empty() && buffers_.size() >= kMaxBuffers;
  const bool refusing = at_cap && api_.version >= kFirstToAcceptRefusal;
  // The analyzers must not take the hole for idle time.
  if (std::exchange(exhausted_, refusing) != refusing && recorder_.in_window()) {
    recorder_.mark(refusing ? "gpu_capture_stop" : "gpu_capture_start", recorder_.now());
  }
  if (refusing) return nullptr;
  if (at_cap) over_cap_ = true;
  if (free_.empty()) {
    buffers_.push_back(std::make_unique_for_overwrite<std::uint64_t[]>(kBufferBytes / sizeof(std::uint64_t)));
    return reinterpret_cast<std::uint8_t*>(buffers_.back().get());
  }
  std::uint8_t* const buffer = free_.back();
  free_.pop_back();
  return buffer;
}

void Session::take_back(std::span<std::uint8_t> filled) {
  {
    const std::scoped_lock lock(pool_mutex_);
    const auto is_it = [&](const auto& buffer) { return static_cast<void*>(buffer.get()) == filled.data(); };
    // It may be another client's, whose callbacks we replaced.
    if (std::ranges::none_of(buffers_, is_it)) return;
  }
  {
    const std::scoped_lock lock(decoder_mutex_);
    decoder_.decode(filled);
  }
  const std::scoped_lock lock(pool_mutex_);
  free_.push_back(filled.data());
}

void Session::count_dropped() {
  if (std::size_t dropped = 0; api_.dropped_records(nullptr, 0, &dropped) == CUPTI_SUCCESS && dropped > 0) {
    any_dropped_ = true;
    recorder_.note(
        "gpu_records_dropped",
        "CUPTI records were lost for lack of buffers, so compute, comm and overlap are too low; record "
        "fewer steps with --steps",
        static_cast<std::int64_t>(dropped));
  }
}

bool Session::flush_once() {
  const std::scoped_lock lock(flush_mutex_);
  if (finished_) return false;
  if ((recorder_.stopped() || over_cap_) && !given_up_.exchange(true)) {
    recorder_.end_window();
    recorder_.note("gpu_buffers_exhausted", "CUPTI held over 128 MiB of buffers, so GPU capture ended early");
  }
  api_.flush(0);
  count_dropped();
  const std::scoped_lock decoding(decoder_mutex_);
  decoder_.compare_clocks();
  return !recorder_.stopped();
}

void Session::finish() {
  const std::scoped_lock lock(flush_mutex_);
  finished_ = true;
  api_.flush(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
  count_dropped();
  if (recorder_.stopped()) return;
  recorder_.file().header(&spool::ProcessHeader::gpu_unflushed_since) = 0;

  // Every cudaDeviceSynchronize makes a record, and torch.profiler calls it as it ends.
  const std::scoped_lock decoding(decoder_mutex_);
  if (!any_dropped_ && last_synchronised_ > decoder_.latest_call()) {
    recorder_.mark("detail_dropped", decoder_.latest_call() != 0 ? decoder_.latest_call() : started_);
    recorder_.note_and_warn("cupti_displaced",
                            "CUPTI's records stopped coming, as when the job starts torch.profiler, so later "
                            "kernels are missing; pass --no-cupti, or turn that profiler off");
  }
}

void start_session() {
  Recorder* const recorder = Recorder::get();
  if (recorder == nullptr) return;
  if (const std::optional<CuptiApi> api = CuptiApi::load()) {
    (new Session(*api, *recorder))->start();
  } else {
    recorder->note_and_warn(
        "cupti_unavailable",
        "kernels are not recorded, but ranges and collectives are: no libcupti of CUDA 12 or "
        "13 was found; put its folder in LD_LIBRARY_PATH");
  }
}

}  // namespace

AMPSCOPE_ENTRY_POINT int InitializeInjection() {
  static std::atomic<bool> started{false};
  const SystemCalls unnoticed;
  if (!started.exchange(true)) guarded(start_session);
  return 1;
}

}  // namespace ampscope::capture
