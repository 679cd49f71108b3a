// Notices that the job stands still, and writes its stacks when Python cannot: under a held GIL, or in a
// crash.
#include "standstill.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <charconv>
#include <chrono>
#include <climits>
#include <csignal>
#include <cstring>
#include <string_view>
#include <thread>

#include "gil_requests.hpp"

namespace ampscope::shim {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;
using DumpStacks = const char* (*)(int descriptor, void* interpreter, void* thread);

std::atomic<std::uint64_t> ranges_begun{0};
std::atomic<std::uint64_t> steps_begun{0};
std::atomic<bool> awaits_the_gil{false};
std::atomic<pid_t> watched{0};
char path[PATH_MAX];
unsigned long training_thread = 0;
DumpStacks dump_stacks = nullptr;

/// Safe in a signal handler.
class LastWords {
 public:
  LastWords() : descriptor_(::open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666)) {}
  LastWords(const LastWords&) = delete;
  LastWords& operator=(const LastWords&) = delete;
  ~LastWords() { ::close(descriptor_); }

  void write(std::string_view text) const {
    [[maybe_unused]] const ssize_t written = ::write(descriptor_, text.data(), text.size());
  }

  void write(std::string_view before, std::uint64_t number) const {
    char digits[24];
    write(before);
    write({digits, std::to_chars(digits, std::end(digits), number).ptr});
  }

  void write_stacks(std::string_view cause) const {
    if (dump_stacks == nullptr || descriptor_ < 0) return;
    write("\nstacks ");
    write(cause);
    write(" ", static_cast<std::uint64_t>(std::chrono::nanoseconds(Clock::now().time_since_epoch()).count()));
    write(" ", training_thread);
    write("\n");
    dump_stacks(descriptor_, nullptr, nullptr);
  }

 private:
  int descriptor_;
};

/// The signal is back at its default by now, so the process dies of it as it would have.
void on_crash(int signal) {
  if (watched == ::getpid()) {
    const LastWords file;
    file.write("\nsignal ", static_cast<std::uint64_t>(signal));
    file.write_stacks("signal");
  }
  ::raise(signal);
}

/// A handler that the job has, or sets later, is left as it is.
void catch_crashes() {
  for (const int signal : {SIGABRT, SIGSEGV, SIGFPE, SIGILL}) {
    struct sigaction action{};
    if (::sigaction(signal, nullptr, &action) != 0 || action.sa_handler != SIG_DFL) continue;
    action.sa_handler = on_crash;
    action.sa_flags = static_cast<int>(SA_RESETHAND | SA_NODEFER | SA_ONSTACK);
    ::sigaction(signal, &action, nullptr);
  }
}

/// Python hands the GIL over every few milliseconds, unless one call keeps it. No frame changes during such a
/// call, so they can be read without it.
void* dump_if_the_gil_is_held(void* /*unused*/) {
  std::this_thread::sleep_for(1s);
  if (awaits_the_gil && watched == ::getpid()) LastWords().write_stacks("gil_held");
  return nullptr;
}

/// Used by one thread.
class Pace {
 public:
  /// Returns a number that differs for each standstill, or 0 once the process is ending.
  int await_standstill() {
    while (watched == ::getpid()) {
      std::this_thread::sleep_for(250ms);
      const Clock::time_point now = Clock::now();
      if (const std::uint64_t steps = steps_begun; steps != steps_) {
        step_time_ = (now - step_seen_) / static_cast<Clock::rep>(steps - steps_);
        steps_ = steps;
        step_seen_ = now;
      }
      if (const std::uint64_t ranges = ranges_begun; ranges != ranges_) {
        ranges_ = ranges;
        due_ = now + std::max<Clock::duration>(kShortest, steps_ > 2 ? 5 * step_time_ : Clock::duration());
        ++standstill_;
      } else if (now >= due_) {
        // The process may move on within its own code, where no range shows it.
        due_ = now + kShortest;
        return watched == ::getpid() ? standstill_ % INT_MAX + 1 : 0;
      }
    }
    return 0;
  }

 private:
  static constexpr Clock::duration kShortest = 1500ms;

  std::uint64_t ranges_ = 0;
  std::uint64_t steps_ = 0;
  Clock::time_point step_seen_ = Clock::now();
  Clock::duration step_time_{};
  Clock::time_point due_ = Clock::now() + kShortest;
  int standstill_ = 0;
};

}  // namespace

void note_progress(const char* text) {
  // A loop that goes nowhere collects garbage too.
  const std::string_view range(text);
  if (range == "garbage_collection") return;
  ranges_begun.fetch_add(1, std::memory_order_relaxed);
  if (range.starts_with("step ")) steps_begun.fetch_add(1, std::memory_order_relaxed);
}

extern "C" {

[[gnu::visibility("default")]] void ampscope_watch(const char* file, unsigned long thread, DumpStacks dump) {
  training_thread = thread;
  if (watched == ::getpid() || std::strlen(file) >= sizeof path) return;
  std::memcpy(path, file, std::strlen(file) + 1);
  dump_stacks = dump;
  watched = ::getpid();
  catch_crashes();
}

[[gnu::visibility("default")]] void ampscope_stop_watching() { watched = 0; }

[[gnu::visibility("default")]] int ampscope_await_standstill() {
  // The job's signals are for its own threads.
  sigset_t all;
  ::sigfillset(&all);
  ::pthread_sigmask(SIG_BLOCK, &all, nullptr);
  thread_local Pace pace;
  const int standstill = pace.await_standstill();
  // Under a held GIL, the sampling thread would wake thousands of times a second for as long as the job
  // hangs.
  GilRequest::withdraw();
  awaits_the_gil = standstill != 0;
  if (pthread_t thread{};
      standstill != 0 && ::pthread_create(&thread, nullptr, dump_if_the_gil_is_held, nullptr) == 0)
    ::pthread_detach(thread);
  return standstill;
}

[[gnu::visibility("default")]] void ampscope_stack_taken() { awaits_the_gil = false; }
}

}  // namespace ampscope::shim
