#include "cli/child_process.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstring>
#include <utility>

#include "tracer/records/sink.hpp"

namespace ampscope::cli {
namespace {

/// Holds back the signals that end a wait, so that they can be taken one at a time.
struct HeldSignals {
  sigset_t held{};
  sigset_t before{};

  HeldSignals() {
    sigemptyset(&held);
    for (const int signal : {SIGCHLD, SIGINT, SIGTERM, SIGHUP}) sigaddset(&held, signal);
    pthread_sigmask(SIG_BLOCK, &held, &before);
  }
  HeldSignals(const HeldSignals&) = delete;
  HeldSignals& operator=(const HeldSignals&) = delete;
  ~HeldSignals() { pthread_sigmask(SIG_SETMASK, &before, nullptr); }
};

pid_t spawn(std::vector<std::string> command, const Environment& environment, const std::string& log,
            const sigset_t& mask) {
  std::vector<std::string> variables;
  for (const auto& [name, value] : environment) variables.push_back(fmt::format("{}={}", name, value));
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, log.c_str(), O_WRONLY | O_CREAT | O_APPEND, 0666);
  posix_spawn_file_actions_adddup2(&files, STDOUT_FILENO, STDERR_FILENO);
  // In a group of its own, it can be ended together with what it starts.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &mask);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETPGROUP);

  pid_t child = 0;
  const int error = posix_spawnp(&child, command.front().c_str(), &files, &attributes,
                                 pointers_to(command).data(), pointers_to(variables).data());
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  if (error != 0)
    throw InputError(command.front(), fmt::format("cannot be started ({}).", std::strerror(error)));
  return child;
}

}  // namespace

ChildResult run_child(const std::vector<std::string>& command, const Environment& environment,
                      const std::string& log, double timeout_seconds) {
  using Clock = std::chrono::steady_clock;
  constexpr double kGraceSeconds = 10;
  const HeldSignals signals;
  const pid_t child = spawn(command, environment, log, signals.before);
  const auto began = Clock::now();

  ChildResult result;
  bool asked_to_stop = false;
  int status = 0;
  while (waitpid(child, &status, WNOHANG) == 0) {
    const timespec tick{.tv_nsec = 200'000'000};
    const int signal = sigtimedwait(&signals.held, nullptr, &tick);
    if (signal > 0 && signal != SIGCHLD) {
      result.interrupted = true;
      kill(-child, signal);
    }
    const double overdue = std::chrono::duration<double>(Clock::now() - began).count() - timeout_seconds;
    if (timeout_seconds <= 0 || overdue < 0) continue;
    if (!std::exchange(asked_to_stop, true)) kill(-child, SIGTERM);
    if (overdue > kGraceSeconds) kill(-child, SIGKILL);
  }
  constexpr int kTimedOut = 124;
  result.exit_code = asked_to_stop       ? kTimedOut
                     : WIFEXITED(status) ? WEXITSTATUS(status)
                                         : 128 + WTERMSIG(status);
  return result;
}

}  // namespace ampscope::cli
