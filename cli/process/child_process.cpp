#include "cli/process/child_process.hpp"

#include <sys/wait.h>

#include <chrono>
#include <utility>

#include "cli/process/spawn.hpp"

namespace ampscope::cli {

ChildResult run_child(const std::vector<std::string>& command, const Environment& environment,
                      const std::string& log, double timeout_seconds) {
  using Clock = std::chrono::steady_clock;
  constexpr double kGraceSeconds = 10;
  const HeldSignals signals;
  const pid_t child = spawn(command, environment, signals, log);
  const auto began = Clock::now();

  ChildResult result;
  bool asked_to_stop = false;
  int status = 0;
  while (waitpid(child, &status, WNOHANG) == 0) {
    if (const auto signal = signals.take({.tv_nsec = 200'000'000})) {
      result.interrupted = true;
      kill(-child, signal->si_signo);
    }
    const double overdue = std::chrono::duration<double>(Clock::now() - began).count() - timeout_seconds;
    if (timeout_seconds <= 0 || overdue < 0) continue;
    if (!std::exchange(asked_to_stop, true)) kill(-child, SIGTERM);
    if (overdue > kGraceSeconds) kill(-child, SIGKILL);
  }
  if (signals.take({})) result.interrupted = true;
  constexpr int kTimedOut = 124;
  result.exit_code = asked_to_stop ? kTimedOut : exit_code_of(status);
  return result;
}

}  // namespace ampscope::cli
