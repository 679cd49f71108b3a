// The recording of this process: what is kept, the heartbeat, and its start and end.
#pragma once

#include <atomic>
#include <exception>
#include <mutex>
#include <string_view>
#include <vector>

#include "tracer/capture/library/clock.hpp"
#include "tracer/capture/library/process_file.hpp"

namespace ampscope::capture {

/// How much a record matters. A recorder keeps those at or above some level.
enum class Importance {
  detail,         ///< Dropped past the size limit.
  communication,  ///< Dropped outside the capture window.
  annotation,     ///< Kept until the recording stops.
};

/// Never destroyed, because the job's threads may call in until the process is gone. A forked child
/// leaves its parent's recorder behind and makes its own.
class Recorder {
 public:
  /// Begins the recording on first use, so a process that records nothing leaves no file. Null when
  /// there is no spool, or when the recording has stopped.
  static Recorder* get();

  /// Ends the recording, with one warning. The job goes on.
  static void stop(const std::exception& cause) noexcept;

  /// A fact that records refer to, such as a domain's name. It goes to this process's recording, whenever
  /// that begins, and to those of its forked children. The caller holds lock_definitions().
  static void define(spool::Kind kind, std::uint16_t domain, std::string content);
  static std::unique_lock<std::mutex> lock_definitions();

  std::int64_t now() const { return clock_.now(); }
  std::uint64_t pid() const { return pid_; }
  ProcessFile& file() { return file_; }
  Stream new_stream(std::int64_t thread) { return {file_, next_stream_++, thread}; }

  /// Counts the record if it is lost to the size limit.
  bool admits(Importance importance) {
    return static_cast<int>(importance) >= threshold_.load(std::memory_order_relaxed) || refuse();
  }
  bool stopped() const { return threshold_.load(std::memory_order_relaxed) == kNothing; }
  /// When the spool passed its size limit, or 0.
  std::int64_t dropping_since() const { return dropping_since_; }
  void check_size_limit() {
    if (dropping_since_ == 0 && file_.spool_is_over_limit()) begin_dropping();
  }

  bool in_window() const { return in_window_; }
  void set_window(bool open);
  /// Closes it for good.
  void end_window();
  /// Opens or closes a window of steps.
  void step_begins(std::int64_t step);
  /// `listener` is called now and at each change, with whether the window is open.
  void watch_window(void (*listener)(bool));

  /// For `data_quality`.
  void note(std::string_view id, std::string_view message, std::int64_t count = 1);
  /// The same, and tells the user unless another process has.
  void note_and_warn(std::string_view id, std::string_view message);
  /// A mark in the annotations' domain.
  void mark(std::string_view text, std::int64_t time);

 private:
  static constexpr int kNothing = static_cast<int>(Importance::annotation) + 1;

  explicit Recorder(const std::string& spool_path);
  static Recorder* begin();
  static void at_exit(int status, void* unused);

  template <typename Body>
  void append(spool::Kind kind, const Body& body, std::string_view rest = {}, std::uint16_t domain = 0) {
    const std::scoped_lock lock(stream_mutex_);
    if (!stopped()) stream_.append(kind, body, rest, domain);
  }

  void describe_process();
  void beat_forever();
  void begin_dropping();
  bool refuse();
  void update_threshold();

  Clock clock_;
  ProcessFile file_;
  std::uint64_t pid_ = static_cast<std::uint64_t>(::getpid());
  std::atomic<int> threshold_{0};
  std::atomic<bool> in_window_;
  std::atomic<bool> window_ended_{false};
  /// A step or CUDA has been seen, so this process is one whose window should open.
  std::atomic<bool> could_open_{false};
  std::atomic<bool> has_opened_{false};
  std::atomic<std::int64_t> dropping_since_{0};
  std::atomic<std::uint32_t> next_stream_{spool::kProcessStream + 1};

  std::mutex stream_mutex_;
  Stream stream_;

  std::mutex threshold_mutex_;
  std::mutex window_mutex_;
  void (*window_listener_)(bool) = nullptr;
};

/// Wraps every entry into the library: no exception reaches the job.
template <typename Work>
void guarded(Work&& work) noexcept {
  try {
    work();
  } catch (const std::exception& cause) {
    Recorder::stop(cause);
  }
}

}  // namespace ampscope::capture
