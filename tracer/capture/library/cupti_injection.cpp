// What CUDA calls as it starts, and the session that follows: CUPTI's activities are on while a window is
// open and the job's own profiler is idle. Nothing here synchronises, or makes a CUDA event or context.
#include "tracer/capture/library/cupti_injection.hpp"

#include <cupti_driver_cbid.h>
#include <cupti_runtime_cbid.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <memory>

#include "tracer/capture/library/cupti_buffers.hpp"
#include "tracer/capture/library/cupti_decoder.hpp"
#include "tracer/capture/library/guest.hpp"
#include "tracer/records/coverage_names.hpp"

namespace ampscope::capture {
namespace {

constexpr std::chrono::seconds kFlushPeriod{1};
/// CUDA 12.9. Earlier releases are not known to survive a refused request for a buffer.
constexpr std::uint32_t kFirstToAcceptRefusal = 27;

/// Not KERNEL, which runs kernels one at a time, nor GRAPH_TRACE, which hides a graph's kernels. NCCL
/// launches through the driver.
constexpr CUpti_ActivityKind kKinds[] = {CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_MEMCPY,
                                         CUPTI_ACTIVITY_KIND_MEMCPY2,           CUPTI_ACTIVITY_KIND_MEMSET,
                                         CUPTI_ACTIVITY_KIND_RUNTIME,           CUPTI_ACTIVITY_KIND_DRIVER};

/// The job's profiler may start before CUDA does, and so before the session.
enum class JobsProfiler { unused, active, idle };
std::atomic<JobsProfiler> jobs_profiler{JobsProfiler::unused};

/// Set while CUPTI hands this thread a buffer, when it may hold locks of its own.
thread_local bool is_taking_buffer = false;

/// Kineto then finalises CUPTI from a thread of its own, in some later CUDA call, which another client's
/// calls must not meet.
bool profiler_finalises_cupti() {
  const char* const value = std::getenv("TEARDOWN_CUPTI");
  return value != nullptr && std::string_view(value) == "1";
}

class Session {
 public:
  Session(std::unique_ptr<CuptiApi> api, Recorder& recorder)
      : api_(std::move(api)), recorder_(recorder), decoder_(*api_, recorder) {}

  /// CUPTI's callbacks carry no argument of ours. A forked child must leave the parent's session alone.
  template <typename Work>
  static void with_session(Work work) {
    Session* const session = current_;
    if (session != nullptr && session->recorder_.pid() == static_cast<std::uint64_t>(::getpid()))
      guarded([&] { work(*session); });
  }

  void start();
  void give_way();
  void resume();

 private:
  // These need `switch_mutex_`.
  void attach();
  void follow_window();
  void set_enabled(bool enabled);
  void refuse(CUptiResult result);

  void on_window(bool open);
  void on_call(CUpti_CallbackDomain domain, CUpti_CallbackId id, const CUpti_CallbackData& call);
  std::span<std::uint8_t> lend_buffer();
  void take_back(std::span<std::uint8_t> filled);

  // These need `flush_mutex_`.
  void flush(std::uint32_t flag);
  void notice_displacement();

  bool flush_once();
  void finish();
  auto unflushed_since() { return recorder_.file().header(&spool::ProcessHeader::gpu_unflushed_since); }

  static inline std::atomic<Session*> current_{nullptr};

  const std::unique_ptr<CuptiApi> api_;
  Recorder& recorder_;
  CuptiBuffers buffers_;
  std::atomic<bool> exhausted_{false};
  std::atomic<bool> window_open_{false};
  std::atomic<std::int64_t> last_synchronised_{0};

  /// Taken after `flush_mutex_`, and never held through a flush, so that a window's edge waits for none.
  std::mutex switch_mutex_;
  std::atomic<bool> attached_{false};
  std::atomic<bool> enabled_{false};
  bool given_up_ = false;
  bool misses_window_ = false;
  bool has_asked_for_devices_ = false;
  /// CUDA has just started, so no work can have been missed.
  bool is_starting_ = true;
  std::int64_t first_enabled_ = 0;
  std::int64_t last_enabled_ = 0;

  std::mutex decoder_mutex_;
  CuptiDecoder decoder_;

  std::mutex flush_mutex_;
  bool finished_ = false;
  bool any_dropped_ = false;
};

void Session::start() {
  current_ = this;
  recorder_.watch_window([](bool open) { current_.load()->on_window(open); });
  {
    const std::scoped_lock lock(switch_mutex_);
    if (jobs_profiler != JobsProfiler::active) attach();
    is_starting_ = false;
    if (given_up_) return;
    if (!enabled_) recorder_.mark(kGpuCaptureStop, recorder_.now());
  }
  std::atexit([] { with_session([](Session& self) { self.finish(); }); });
  start_background_thread("ampscope-cupti", [this] {
    guarded([this] {
      do std::this_thread::sleep_for(kFlushPeriod);
      while (flush_once());
    });
  });
}

void Session::attach() {
  const bool follows_profiler = jobs_profiler != JobsProfiler::unused;
  if (follows_profiler && profiler_finalises_cupti()) {
    given_up_ = true;
    return recorder_.note_and_warn(
        "cupti_displaced",
        "with TEARDOWN_CUPTI=1 the job's profiler shuts CUPTI down, so no later kernels "
        "are recorded; unset it to keep them");
  }
  const CuptiApi::Client client{
      .on_call =
          [](void*, CUpti_CallbackDomain domain, CUpti_CallbackId id, const void* data) {
            with_session([&](Session& self) {
              self.on_call(domain, id, *static_cast<const CUpti_CallbackData*>(data));
            });
          },
      .clock = [] { return static_cast<std::uint64_t>(current_.load()->recorder_.now()); },
      .lend_buffer =
          [] {
            std::span<std::uint8_t> buffer;
            with_session([&](Session& self) { buffer = self.lend_buffer(); });
            return buffer;
          },
      .take_back =
          [](std::span<std::uint8_t> filled) {
            with_session([&](Session& self) { self.take_back(filled); });
          }};
  if (const CUptiResult result = api_->attach(client, follows_profiler)) return refuse(result);
  attached_ = true;
  {
    const std::scoped_lock decoding(decoder_mutex_);
    decoder_.compare_clocks();
  }
  // Devices are described as CUDA starts, which may be long before the first window.
  if (!std::exchange(has_asked_for_devices_, true)) api_->set_activity(CUPTI_ACTIVITY_KIND_DEVICE, true);
  if (recorder_.request().window == spool::Window::cuda_profiler_api) {
    for (const auto id : {CUPTI_DRIVER_TRACE_CBID_cuProfilerStart, CUPTI_DRIVER_TRACE_CBID_cuProfilerStop}) {
      if (const CUptiResult result = api_->set_callback(CUPTI_CB_DOMAIN_DRIVER_API, id, true))
        return refuse(result);
    }
  }
  follow_window();
}

void Session::refuse(CUptiResult result) {
  given_up_ = true;
  const std::string cause =
      result == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED
          ? "another tool, such as nsys or torch.profiler, holds CUPTI; record without it, or pass --no-cupti"
          : "CUPTI cannot start (" + api_->describe(result) +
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

void Session::on_window(bool open) {
  window_open_ = open;
  // Decoding a buffer may close the window. CUPTI must not be switched from there, so the next flush does it.
  if (is_taking_buffer) return;
  const std::scoped_lock lock(switch_mutex_);
  follow_window();
}

void Session::follow_window() {
  const bool is_wanted = window_open_ && !given_up_;
  const bool is_lent = jobs_profiler == JobsProfiler::active;
  if (!std::exchange(misses_window_, is_wanted && is_lent) && misses_window_) {
    recorder_.note(
        "cupti_lent",
        "times the job's own profiler had CUPTI, so the steps that it traced have no kernels here");
  }
  set_enabled(is_wanted && attached_ && !is_lent);
}

/// The marks lie inside the time that activities are on.
void Session::set_enabled(bool enabled) {
  if (enabled_.exchange(enabled) == enabled) return;
  if (!enabled) recorder_.mark(kGpuCaptureStop, recorder_.now());
  if (enabled && unflushed_since() == 0) unflushed_since() = recorder_.now();
  api_->set_callback(CUPTI_CB_DOMAIN_RUNTIME_API, CUPTI_RUNTIME_TRACE_CBID_cudaDeviceSynchronize_v3020,
                     enabled);
  for (const CUpti_ActivityKind kind : kKinds) {
    const CUptiResult result = api_->set_activity(kind, enabled);
    if (enabled && result != CUPTI_SUCCESS) {
      // Kernels without their launches, or the reverse, would only mislead.
      set_enabled(false);
      return refuse(result);
    }
  }
  if (!enabled) {
    api_->set_activity(CUPTI_ACTIVITY_KIND_DEVICE, false);
    return;
  }
  for (const auto domain : {CUPTI_CB_DOMAIN_RUNTIME_API, CUPTI_CB_DOMAIN_DRIVER_API}) {
    for (const auto id : CuptiDecoder::trivial_calls(domain)) api_->leave_out(domain, id);
  }
  last_enabled_ = recorder_.now();
  if (first_enabled_ == 0) first_enabled_ = last_enabled_;
  if (!is_starting_) recorder_.mark(kGpuCaptureStart, last_enabled_);
}

void Session::give_way() {
  const std::scoped_lock flushing(flush_mutex_);
  if (finished_ || !attached_) return;
  {
    const std::scoped_lock lock(switch_mutex_);
    follow_window();
    api_->set_activity(CUPTI_ACTIVITY_KIND_DEVICE, false);
  }
  flush(0);
  // The profiler's records must not go to a buffer of ours, so we take even those with unfinished kernels.
  // Waiting for these would change the job's timing. They are lost, and capture ended when the buffer began.
  const std::optional<std::int64_t> incomplete_from = buffers_.held_since();
  if (incomplete_from) flush(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
  const std::scoped_lock lock(switch_mutex_);
  if (incomplete_from) {
    recorder_.mark(kGpuCaptureStop, *incomplete_from);
    if (last_enabled_ >= *incomplete_from) recorder_.mark(kGpuCaptureStop, last_enabled_ + 1);
  }
  unflushed_since() = 0;
  attached_ = false;
  api_->detach();
}

void Session::resume() {
  const std::scoped_lock flushing(flush_mutex_);
  const std::scoped_lock lock(switch_mutex_);
  if (finished_ || attached_ || given_up_) return;
  attach();
}

std::span<std::uint8_t> Session::lend_buffer() {
  const std::span<std::uint8_t> buffer =
      buffers_.lend(recorder_.now(), api_->version() >= kFirstToAcceptRefusal);
  // The analyzers must not take the hole for idle time.
  if (exhausted_.exchange(buffer.empty()) != buffer.empty() && enabled_)
    recorder_.mark(buffer.empty() ? kGpuCaptureStop : kGpuCaptureStart, recorder_.now());
  return buffer;
}

void Session::take_back(std::span<std::uint8_t> filled) {
  if (!buffers_.owns(filled.data())) return;
  is_taking_buffer = true;
  guarded([&] {
    const std::scoped_lock lock(decoder_mutex_);
    decoder_.decode(filled);
  });
  is_taking_buffer = false;
  buffers_.take_back(filled.data());
}

void Session::flush(std::uint32_t flag) {
  api_->flush(flag);
  if (const std::size_t dropped = api_->dropped_records(); dropped > 0) {
    any_dropped_ = true;
    recorder_.note(
        "gpu_records_dropped",
        "CUPTI records were lost for lack of buffers, so compute, comm and overlap are too low; record "
        "fewer steps with --steps",
        static_cast<std::int64_t>(dropped));
  }
}

bool Session::flush_once() {
  const std::scoped_lock flushing(flush_mutex_);
  if (finished_) return false;
  // The job's profiler has CUPTI, and even a flush would reach into its trace.
  if (!attached_) return !recorder_.stopped();
  {
    const std::scoped_lock lock(switch_mutex_);
    if ((recorder_.stopped() || buffers_.is_over_cap()) && !std::exchange(given_up_, true))
      recorder_.note("gpu_buffers_exhausted",
                     "CUPTI held over 128 MiB of buffers, so GPU capture ended early");
    follow_window();
  }
  const std::int64_t began = recorder_.now();
  const bool was_enabled = enabled_;
  if (was_enabled || unflushed_since() != 0 || buffers_.held_since()) flush(0);
  {
    const std::scoped_lock lock(switch_mutex_);
    if (!was_enabled && last_enabled_ < began && !buffers_.held_since() && !recorder_.stopped()) {
      unflushed_since() = 0;
    } else if (unflushed_since() != 0 && !recorder_.stopped()) {
      unflushed_since() = std::min(began, buffers_.held_since().value_or(began));
    }
  }
  const std::scoped_lock decoding(decoder_mutex_);
  decoder_.compare_clocks();
  return !recorder_.stopped();
}

void Session::finish() {
  const std::scoped_lock flushing(flush_mutex_);
  finished_ = true;
  if (!attached_) return;
  if (unflushed_since() != 0 || buffers_.held_since()) flush(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
  if (recorder_.stopped()) return;
  unflushed_since() = 0;
  notice_displacement();
}

/// For a profiler that started unannounced. Every cudaDeviceSynchronize makes a record, and torch.profiler
/// calls it as it ends.
void Session::notice_displacement() {
  const std::scoped_lock lock(switch_mutex_, decoder_mutex_);
  if (any_dropped_ || last_synchronised_ <= decoder_.latest_call()) return;
  recorder_.mark(kDetailDropped, std::max(decoder_.latest_call(), first_enabled_));
  recorder_.note_and_warn("cupti_displaced",
                          "CUPTI's records stopped coming, as when the job starts torch.profiler without the "
                          "hook, so later kernels are missing; pass --no-cupti, or turn that profiler off");
}

void start_session() {
  Recorder* const recorder = Recorder::get();
  if (recorder == nullptr) return;
  if (std::unique_ptr<CuptiApi> api = CuptiApi::load()) {
    (new Session(std::move(api), *recorder))->start();
  } else {
    recorder->note_and_warn(
        "cupti_unavailable",
        "kernels are not recorded, but ranges and collectives are: no libcupti of CUDA 12 or "
        "13 was found; put its folder in LD_LIBRARY_PATH");
  }
}

}  // namespace

void follow_jobs_profiler(std::string_view mark) {
  const bool starts = mark == "profiler active=1";
  if (!starts && mark != "profiler active=0") return;
  const SystemCalls unnoticed;
  jobs_profiler = starts ? JobsProfiler::active : JobsProfiler::idle;
  Session::with_session([starts](Session& self) { starts ? self.give_way() : self.resume(); });
}

AMPSCOPE_ENTRY_POINT int InitializeInjection() {
  static std::atomic<bool> started{false};
  const SystemCalls unnoticed;
  if (!started.exchange(true)) guarded(start_session);
  return 1;
}

}  // namespace ampscope::capture
