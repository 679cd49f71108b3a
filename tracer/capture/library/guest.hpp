// How the library behaves inside someone else's process.
#pragma once

#include <pthread.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <string>
#include <string_view>
#include <thread>
#include <utility>

#include "tracer/spool/system.hpp"

#define AMPSCOPE_ENTRY_POINT extern "C" __attribute__((visibility("default")))

namespace ampscope::capture {

/// While it lives, system calls neither change the job's errno nor act on a request to cancel the thread.
class SystemCalls {
 public:
  SystemCalls() { ::pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state_); }
  SystemCalls(const SystemCalls&) = delete;
  SystemCalls& operator=(const SystemCalls&) = delete;
  ~SystemCalls() {
    ::pthread_setcancelstate(cancel_state_, nullptr);
    errno = error_;
  }

 private:
  int error_ = errno;
  int cancel_state_ = 0;
};

inline void warn(std::string_view message) noexcept {
  const SystemCalls unnoticed;
  // If nobody reads standard error any more, the SIGPIPE is ours to take, and must not end the job.
  sigset_t broken_pipe{};
  sigset_t before{};
  ::sigemptyset(&broken_pipe);
  ::sigaddset(&broken_pipe, SIGPIPE);
  ::pthread_sigmask(SIG_BLOCK, &broken_pipe, &before);
  const int printed =
      ::dprintf(STDERR_FILENO, "ampscope: process %d: %.*s\n", ::getpid(), static_cast<int>(message.size()),
                message.data());  // NOLINT(bugprone-suspicious-stringview-data-usage)
  if (const timespec no_wait{}; printed < 0 && errno == EPIPE)
    ::sigtimedwait(&broken_pipe, nullptr, &no_wait);
  ::pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

/// A thread that lives as long as the process and takes none of the job's signals.
template <typename Work>
void start_background_thread(const char* name, Work work) {
  struct BlockedSignals {
    sigset_t before{};
    BlockedSignals() {
      sigset_t all;
      ::sigfillset(&all);
      ::sigdelset(&all, SIGBUS);  // See Mapping.
      ::pthread_sigmask(SIG_SETMASK, &all, &before);
    }
    ~BlockedSignals() { ::pthread_sigmask(SIG_SETMASK, &before, nullptr); }
  } const inherited;
  std::thread([name, work = std::move(work)] {
    ::pthread_setname_np(::pthread_self(), name);
    work();
  }).detach();
}

}  // namespace ampscope::capture
