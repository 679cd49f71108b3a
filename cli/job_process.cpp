#include "cli/job_process.hpp"

#include <fmt/format.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstring>
#include <optional>
#include <utility>

#include "tracer/records/sink.hpp"

namespace ampscope::cli {
namespace {

/// While it lives, the signals that matter wait to be taken instead of acting.
class HeldSignals {
 public:
  HeldSignals() {
    // If it were ignored, the job's exit code would be lost.
    std::signal(SIGCHLD, SIG_DFL);
    ::sigemptyset(&held_);
    for (const int signal : {SIGCHLD, SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2}) {
      ::sigaddset(&held_, signal);
    }
    ::sigprocmask(SIG_BLOCK, &held_, &before_);
  }
  HeldSignals(const HeldSignals&) = delete;
  HeldSignals& operator=(const HeldSignals&) = delete;
  ~HeldSignals() {
    // One that was meant for the job must not end the writing of the database.
    while (take({})) {
    }
    ::sigprocmask(SIG_SETMASK, &before_, nullptr);
  }

  const sigset_t& before() const { return before_; }

  std::optional<siginfo_t> take(timespec patience) const {
    siginfo_t info{};
    return ::sigtimedwait(&held_, &info, &patience) > 0 ? std::optional(info) : std::nullopt;
  }

 private:
  sigset_t held_{};
  sigset_t before_{};
};

pid_t spawn(std::vector<std::string> command, const Environment& environment, const sigset_t& mask) {
  std::vector<std::string> variables;
  for (const auto& [name, value] : environment) variables.push_back(fmt::format("{}={}", name, value));

  posix_spawnattr_t attributes;
  ::posix_spawnattr_init(&attributes);
  ::posix_spawnattr_setsigmask(&attributes, &mask);
  ::posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
  pid_t job = 0;
  const int error = ::posix_spawnp(&job, command.front().c_str(), nullptr, &attributes,
                                   pointers_to(command).data(), pointers_to(variables).data());
  ::posix_spawnattr_destroy(&attributes);
  if (error != 0) {
    throw InputError(command.front(),
                     fmt::format("cannot be run: {}. Check the command after `--`.", std::strerror(error)));
  }
  return job;
}

int wait_for_job(pid_t job, const HeldSignals& signals) {
  for (;;) {
    int status = 0;
    for (pid_t ended = 0; (ended = ::waitpid(-1, &status, WNOHANG)) > 0;) {
      if (ended == job) return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
    }
    const std::optional<siginfo_t> signal = signals.take({.tv_sec = 1});
    if (!signal || signal->si_signo == SIGCHLD) continue;
    // The terminal sends Ctrl-C to the job as well, and a second one would cut its clean-up short.
    const bool from_keyboard = signal->si_code == SI_KERNEL && signal->si_signo != SIGHUP;
    if (!from_keyboard || ::getpgid(job) != ::getpgrp()) ::kill(job, signal->si_signo);
  }
}

bool has_children() {
  pid_t ended = 0;
  while ((ended = ::waitpid(-1, nullptr, WNOHANG)) > 0) {
  }
  return ended == 0;
}

void wait_for_orphans(const HeldSignals& signals, const std::function<int()>& still_recording) {
  // One that was started a moment ago may not have made its first NVTX call yet.
  const auto grace_ends = std::chrono::steady_clock::now() + std::chrono::seconds(2);
  for (bool told = false; has_children();) {
    if (std::chrono::steady_clock::now() > grace_ends) {
      const int writers = still_recording();
      if (writers == 0) return;
      if (!std::exchange(told, true)) {
        fmt::print(stderr,
                   "ampscope: the command has ended; waiting for {} of its processes (Ctrl-C to stop)\n",
                   writers);
      }
    }
    if (const auto signal = signals.take({.tv_nsec = 100'000'000}); signal && signal->si_signo != SIGCHLD)
      return;
  }
}

}  // namespace

int run_job(const std::vector<std::string>& command, const Environment& environment,
            const std::function<int()>& still_recording) {
  ::prctl(PR_SET_CHILD_SUBREAPER, 1);
  const HeldSignals signals;
  const int exit_code = wait_for_job(spawn(command, environment, signals.before()), signals);
  wait_for_orphans(signals, still_recording);
  return exit_code;
}

}  // namespace ampscope::cli
