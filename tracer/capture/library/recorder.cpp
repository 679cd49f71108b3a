#include "tracer/capture/library/recorder.hpp"

#include <chrono>
#include <cstdlib>
#include <system_error>

#include "tracer/capture/library/guest.hpp"
#include "tracer/capture/library/thread_log.hpp"
#include "tracer/records/credentials.hpp"
#include "tracer/records/environment.hpp"
#include "tracer/records/text.hpp"

namespace ampscope::capture {
namespace {

using spool::Kind;
using spool::ProcessHeader;

struct Definition {
  Kind kind;
  std::uint16_t domain;
  std::string content;
};

// None of these has a destructor to run at exit.
std::mutex process_mutex;
std::atomic<Recorder*> active{nullptr};
std::atomic<bool> given_up{false};
std::vector<Definition>* const definitions = new std::vector<Definition>;
/// Read at load, since the job may clear its environment later.
const char* const spool_path = [] {
  const char* const path = std::getenv(spool::kPathVariable);
  return path != nullptr ? ::strdup(path) : nullptr;
}();

void start_afresh_in_child() {
  active = nullptr;
  Mapping::forget_all_after_fork();
  ThreadLog::forget_after_fork();
  process_mutex.unlock();
}

[[maybe_unused]] const int fork_handlers =
    ::pthread_atfork([] { process_mutex.lock(); }, [] { process_mutex.unlock(); }, start_afresh_in_child);

bool names_another_library(const char* variable) {
  const char* const value = std::getenv(variable);
  return value != nullptr && *value != '\0' && !contains(value, spool::kLibraryName);
}

}  // namespace

Recorder* Recorder::get() {
  if (given_up.load(std::memory_order_relaxed) || spool_path == nullptr) return nullptr;
  Recorder* const recorder = active.load(std::memory_order_acquire);
  return recorder != nullptr ? recorder : begin();
}

Recorder* Recorder::begin() {
  const SystemCalls unnoticed;
  const std::scoped_lock lock(process_mutex);
  if (active != nullptr || given_up) return active;
  auto* const recorder = new Recorder(spool_path);
  active = recorder;
  for (const Definition& each : *definitions) {
    recorder->append(each.kind, spool::Nothing{}, each.content, each.domain);
  }
  recorder->describe_process();
  [[maybe_unused]] static const int registered = ::on_exit(at_exit, nullptr);
  start_background_thread("ampscope", [recorder] { guarded([recorder] { recorder->beat_forever(); }); });
  return recorder;
}

Recorder::Recorder(const std::string& path)
    : file_(path),
      in_window_(file_.request().window == spool::Window::whole_run),
      stream_(file_, spool::kProcessStream, ::getpid()) {
  file_.beat(now());
  update_threshold();
  check_size_limit();
}

void Recorder::describe_process() {
  append(Kind::clock, clock_.point());
  append(Kind::command, spool::Nothing{}, masked(spool::read_small_file("/proc/self/cmdline")));
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string_view variable = *entry;
    if (is_allowed_variable(variable.substr(0, variable.find('='))) &&
        !variable.ends_with(spool::kLibraryName)) {
      append(Kind::environment, spool::Nothing{}, masked(variable));
    }
  }
  // `record` has told the user of these.
  if (names_another_library("NVTX_INJECTION64_PATH")) {
    note("nvtx_unavailable", "another tool holds NVTX, so there are no ranges or steps: record without it");
  }
  if (names_another_library("CUDA_INJECTION64_PATH")) {
    note("cupti_unavailable",
         "another tool is injected into CUDA, so there are no kernels: record without it");
  }
  if (!in_window_) mark("gpu_capture_stop", now());
}

void Recorder::beat_forever() {
  constexpr int kBeatsPerClockPoint = 10;
  for (std::int64_t beat = 0; !stopped(); ++beat) {
    std::this_thread::sleep_for(std::chrono::nanoseconds(spool::kHeartbeatNs));
    if (Mapping::faulted()) throw std::system_error(EIO, std::generic_category());
    if (!stopped()) file_.beat(now());
    if (beat % kBeatsPerClockPoint == 0) append(Kind::clock, clock_.point());
  }
}

void Recorder::at_exit(int status, void* /*unused*/) {
  Recorder* const recorder = active;
  if (recorder == nullptr) return;
  guarded([recorder, status] {
    recorder->mark("exit code=" + std::to_string(status & 255), recorder->now());
    recorder->file_.header(&ProcessHeader::exited) = spool::kExited;
    if (Mapping::faulted()) throw std::system_error(EIO, std::generic_category());
    if (!recorder->stopped()) recorder->file_.beat(recorder->now());
    recorder->append(Kind::clock, recorder->clock_.point());
    if (recorder->could_open_ && !recorder->has_opened_ && !recorder->in_window_) {
      recorder->note_and_warn("capture_window_missed",
                              "the job never reached the --steps or --capture-range given, so only its "
                              "annotations were recorded");
    }
  });
}

void Recorder::stop(const std::exception& cause) noexcept {
  if (given_up.exchange(true)) return;
  if (Recorder* const recorder = active) {
    const auto* const system = dynamic_cast<const std::system_error*>(&cause);
    recorder->file_.beat(recorder->now());
    recorder->file_.header(&ProcessHeader::stop_error) = system != nullptr ? system->code().value() : ENOMEM;
    const std::scoped_lock lock(recorder->threshold_mutex_);
    recorder->threshold_ = kNothing;
  }
  char message[1024];
  std::snprintf(message, sizeof message, "recording to %s has stopped (%s); the job goes on",
                spool_path != nullptr ? spool_path : "the spool", cause.what());
  warn(message);
}

std::unique_lock<std::mutex> Recorder::lock_definitions() { return std::unique_lock(process_mutex); }

void Recorder::define(Kind kind, std::uint16_t domain, std::string content) {
  const Definition& added = definitions->emplace_back(Definition{kind, domain, std::move(content)});
  if (Recorder* const recorder = active) recorder->append(kind, spool::Nothing{}, added.content, domain);
}

bool Recorder::refuse() {
  if (in_window_ && !stopped()) {
    file_.header(&ProcessHeader::dropped_detail).fetch_add(1, std::memory_order_relaxed);
  }
  return false;
}

void Recorder::update_threshold() {
  const std::scoped_lock lock(threshold_mutex_);
  if (stopped()) return;
  const Importance inside = dropping_since_ != 0 ? Importance::communication : Importance::detail;
  threshold_ = static_cast<int>(in_window_ ? inside : Importance::annotation);
}

void Recorder::begin_dropping() {
  std::int64_t unset = 0;
  if (!dropping_since_.compare_exchange_strong(unset, now())) return;
  file_.header(&ProcessHeader::dropping_since) = dropping_since_;
  update_threshold();
}

void Recorder::set_window(bool open) {
  if (in_window_ == open) return;
  const std::scoped_lock lock(window_mutex_);
  if ((open && window_ended_) || in_window_.exchange(open) == open) return;
  has_opened_ = true;
  update_threshold();
  // The marks lie inside the time that CUPTI is on.
  if (!open) mark("gpu_capture_stop", now());
  if (window_listener_ != nullptr) window_listener_(open);
  if (open) mark("gpu_capture_start", now());
}

void Recorder::end_window() {
  window_ended_ = true;
  set_window(false);
}

void Recorder::step_begins(std::int64_t step) {
  could_open_ = true;
  const spool::Manifest& request = file_.request();
  if (request.window == spool::Window::steps)
    set_window(step >= request.first_step && step < request.end_step);
}

void Recorder::watch_window(void (*listener)(bool)) {
  const std::scoped_lock lock(window_mutex_);
  could_open_ = true;
  window_listener_ = listener;
  listener(in_window_);
}

void Recorder::note(std::string_view id, std::string_view message, std::int64_t count) {
  append(Kind::note, spool::Count{count}, std::string(id) + ' ' + std::string(message));
}

void Recorder::note_and_warn(std::string_view id, std::string_view message) {
  if (file_.is_first_to_warn(id)) warn(message);
  note(id, message);
}

void Recorder::mark(std::string_view text, std::int64_t time) {
  append(Kind::mark, spool::Instant{time}, text, spool::kAnnotationDomainId);
}

}  // namespace ampscope::capture
