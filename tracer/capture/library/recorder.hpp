// The recording of this process: what is kept, the heartbeat, and its start and end.
#pragma once

#include <atomic>
#include <exception>
#include <mutex>
#include <string_view>
#include <vector>

#include "tracer/capture/library/clock.hpp"
#include "tracer/capture/library/collective_tally.hpp"
#include "tracer/capture/library/detail_schedule.hpp"
#include "tracer/capture/library/process_files.hpp"

namespace ampscope::capture {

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
  SpoolFile& file() { return files_.own(); }
  const spool::Manifest& request() const { return files_.request(); }
  CollectiveTally& collectives() { return collectives_; }
  bool stopped() const { return stopped_.load(std::memory_order_relaxed); }

  Stream new_stream(spool::Shelf shelf, std::int64_t thread) {
    return {next_stream_++ * spool::kShelfCount + static_cast<std::uint32_t>(shelf), thread};
  }
  /// Call it before appending to a stream. True if that has moved to another file.
  bool follow_segments(Stream& stream) {
    if (files_.is_current(stream)) return false;
    move_to_current_segment(stream);
    return true;
  }

  /// The last one that has begun, or 0.
  std::int64_t step() const { return step_.load(std::memory_order_relaxed); }
  /// These open or close a window, as the schedule has it. A step has all that follows the one before, such
  /// as the fetching of its batch, so the decision for it is made as that one ends.
  void step_begins(std::int64_t step);
  void step_has_ended();
  void pause_passes();
  void device_took(std::int64_t step, std::int64_t time);

  /// Whether detail is recorded now.
  bool in_window() const { return in_window_.load(std::memory_order_relaxed) && !stopped(); }
  /// For cudaProfilerStart and cudaProfilerStop. No window opens while the recording is at its size limit.
  void set_window(bool open);
  /// `listener` is called now and at each change, with whether the window is open.
  void watch_window(void (*listener)(bool));

  /// For `data_quality`.
  void note(std::string_view id, std::string_view message, std::int64_t count = 1);
  /// The same, and tells the user unless another process has.
  void note_and_warn(std::string_view id, std::string_view message);
  /// A mark in the annotations' domain.
  void mark(std::string_view text, std::int64_t time);

  /// To the process's own stream.
  template <typename Body>
  void append(spool::Kind kind, const Body& body, std::string_view rest = {}, std::uint16_t domain = 0) {
    const std::scoped_lock lock(stream_mutex_);
    if (!stopped()) stream_.append(kind, body, rest, domain);
  }

 private:
  explicit Recorder(const std::string& spool_path);
  static Recorder* begin();
  static void at_exit(int status, void* unused);

  void describe_process();
  void beat_forever();
  void beat() const;
  void move_to_current_segment(Stream& stream);
  /// Closes the window at the size limit, and seals a closed window's segments.
  void tend_window();
  void prepare_step(std::int64_t step);
  bool are_ranks_between_windows() const;
  /// The caller holds `window_mutex_`.
  void switch_window(bool open);

  Clock clock_;
  ProcessFiles files_;
  CollectiveTally collectives_{files_.own()};
  std::uint64_t pid_ = static_cast<std::uint64_t>(::getpid());
  std::atomic<bool> stopped_{false};
  std::atomic<bool> in_window_;
  /// A step or CUDA has been seen, so this process is one whose window should open.
  std::atomic<bool> could_open_{false};
  std::atomic<bool> has_opened_{false};
  std::atomic<std::int64_t> step_{0};
  std::atomic<std::uint32_t> next_stream_{1};

  std::mutex schedule_mutex_;
  DetailSchedule schedule_{files_.shared()};
  std::atomic<std::int64_t> prepared_step_{spool::kNoStep};
  DetailSchedule::Verdict verdict_ = DetailSchedule::Verdict::summary;

  std::mutex stream_mutex_;
  Stream stream_;

  std::mutex window_mutex_;
  bool is_short_of_room_ = false;
  std::atomic<std::int64_t> quiet_since_{0};  ///< The later of when a window last closed, and the last seal.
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
