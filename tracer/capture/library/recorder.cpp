#include "tracer/capture/library/recorder.hpp"

#include <chrono>
#include <cstdlib>
#include <system_error>

#include "tracer/capture/library/guest.hpp"
#include "tracer/capture/library/thread_log.hpp"
#include "tracer/records/coverage_names.hpp"
#include "tracer/records/credentials.hpp"
#include "tracer/records/environment.hpp"
#include "tracer/records/text.hpp"

namespace ampscope::capture {
namespace {

using spool::Kind;
using spool::ProcessHeader;

// Of --max-size. `record` thins older windows well before these, unless it has fallen behind.
constexpr double kShareThatClosesWindows = 0.9;
constexpr double kShareThatOpensWindows = 0.8;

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
    : files_(path),
      in_window_(request().window == spool::Window::whole_run ||
                 (request().window == spool::Window::automatic && !are_ranks_between_windows())),
      stream_(spool::kProcessStream, ::getpid()) {
  files_.make_current(stream_, 0, 0);
  beat();
}

void Recorder::beat() const {
  files_.own().header(&ProcessHeader::heartbeat) = spool::checked_heartbeat(now());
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
  if (!in_window_) mark(kDetailStop, now());
}

void Recorder::beat_forever() {
  constexpr int kBeatsPerClockPoint = 10;
  for (std::int64_t beats = 0; !stopped(); ++beats) {
    std::this_thread::sleep_for(std::chrono::nanoseconds(spool::kHeartbeatNs));
    if (Mapping::faulted()) throw std::system_error(EIO, std::generic_category());
    if (!stopped()) beat();
    if (beats % kBeatsPerClockPoint == 0) append(Kind::clock, clock_.point());
    tend_window();
  }
}

void Recorder::at_exit(int status, void* /*unused*/) {
  Recorder* const recorder = active;
  if (recorder == nullptr) return;
  guarded([recorder, status] {
    recorder->mark("exit code=" + std::to_string(status & 255), recorder->now());
    recorder->file().header(&ProcessHeader::exited) = spool::kExited;
    if (Mapping::faulted()) throw std::system_error(EIO, std::generic_category());
    if (!recorder->stopped()) recorder->beat();
    recorder->append(Kind::clock, recorder->clock_.point());
    if (recorder->could_open_ && !recorder->has_opened_ &&
        recorder->request().window != spool::Window::automatic &&
        recorder->request().window != spool::Window::whole_run) {
      recorder->note_and_warn(
          "capture_window_missed",
          "the job never reached the --steps or --capture-range given, so its steps have only summaries");
    }
  });
}

void Recorder::stop(const std::exception& cause) noexcept {
  if (given_up.exchange(true)) return;
  if (Recorder* const recorder = active) {
    const auto* const system = dynamic_cast<const std::system_error*>(&cause);
    recorder->beat();
    recorder->file().header(&ProcessHeader::stop_error) = system != nullptr ? system->code().value() : ENOMEM;
    recorder->stopped_ = true;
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

void Recorder::move_to_current_segment(Stream& stream) {
  files_.make_current(stream, step(), now());
  quiet_since_ = now();
}

bool Recorder::are_ranks_between_windows() const {
  return request().window == spool::Window::automatic &&
         spool::read_clock(CLOCK_MONOTONIC) < std::atomic_ref(files_.shared().closed_until);
}

void Recorder::tend_window() {
  // By then CUPTI has handed over the window's last kernels.
  constexpr std::int64_t kSettledNs = 3'000'000'000;
  if (const std::scoped_lock lock(window_mutex_); request().window != spool::Window::automatic) {
    // A job with steps opens it again at the next one, and any other once `record` has made room.
    if (in_window_ || (is_short_of_room_ && prepared_step_ == spool::kNoStep)) switch_window(true);
  } else if (prepared_step_ != spool::kNoStep) {
    if (in_window_) switch_window(true);
    // It lapses by itself, in case this process is killed.
    std::atomic_ref(files_.shared().closed_until) =
        in_window_ ? 0 : spool::read_clock(CLOCK_MONOTONIC) + 5 * spool::kHeartbeatNs;
  } else {
    const bool has_had_its_share = files_.detail_bytes() > DetailSchedule::kFirstBytes;
    if (has_had_its_share && in_window_) {
      note_and_warn("detail_dropped",
                    "a process has had 64 MiB of detail outside any step, and gets no more until one begins; "
                    "pass --detail all to keep it all");
    }
    switch_window(!has_had_its_share && !are_ranks_between_windows());
  }
  if (!in_window_ && files_.has_open_detail() && now() - quiet_since_ > kSettledNs)
    files_.seal(step(), now());
}

void Recorder::set_window(bool open) {
  const std::scoped_lock lock(window_mutex_);
  switch_window(open);
}

void Recorder::switch_window(bool open) {
  const bool lacks_room =
      open && files_.share_used() > (in_window_ ? kShareThatClosesWindows : kShareThatOpensWindows);
  if (lacks_room && !is_short_of_room_) {
    note_and_warn("detail_dropped",
                  "the recording is near --max-size, so steps have only summaries until there is room; raise "
                  "it for more detail");
  }
  is_short_of_room_ = lacks_room;
  open = open && !lacks_room;
  if (in_window_ == open) return;
  in_window_ = open;
  if (request().window == spool::Window::cuda_profiler_api) has_opened_ = true;
  quiet_since_ = now();
  // The marks lie inside the time that CUPTI is on.
  if (!open) mark(kDetailStop, now());
  if (window_listener_ != nullptr) window_listener_(open);
  if (open) mark(kDetailStart, now());
}

void Recorder::step_begins(std::int64_t step) {
  step_ = step;
  could_open_ = true;
  if (prepared_step_ != step) prepare_step(step);
  if (in_window_) has_opened_ = true;
}

void Recorder::step_has_ended() { prepare_step(saturating_add(step(), 1)); }

void Recorder::prepare_step(std::int64_t step) {
  using Verdict = DetailSchedule::Verdict;
  prepared_step_ = step;
  if (request().window == spool::Window::cuda_profiler_api) return;
  std::unique_lock lock(schedule_mutex_);
  const Verdict verdict = schedule_.step_begins(step, now(), files_.detail_bytes());
  const bool is_newly_wanted =
      std::exchange(verdict_, verdict) != verdict && verdict == Verdict::wanted_detail;
  lock.unlock();
  set_window(verdict != Verdict::summary);
  if (is_newly_wanted) mark(kDetailWanted, now());
}

void Recorder::pause_passes() {
  const std::scoped_lock lock(schedule_mutex_);
  schedule_.pause_passes();
}

void Recorder::device_took(std::int64_t step, std::int64_t time) {
  const std::scoped_lock lock(schedule_mutex_);
  schedule_.device_took(step, time);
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
  if (files_.is_first_to_warn(id)) warn(message);
  note(id, message);
}

void Recorder::mark(std::string_view text, std::int64_t time) {
  append(Kind::mark, spool::Instant{time}, text, spool::kAnnotationDomainId);
}

}  // namespace ampscope::capture
