#include "cli/process/job_process.hpp"

#include <fmt/format.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <optional>
#include <utility>

#include "cli/process/spawn.hpp"
#include "cli/process/standard_streams.hpp"
#include "tracer/spool/directory.hpp"
#include "tracer/spool/last_words.hpp"

namespace ampscope::cli {
namespace {

/// Returns 0 if no child has ended yet, and -1 if none is left.
pid_t reap(int& status, const std::string& spool) {
  const pid_t ended = ::waitpid(-1, &status, WNOHANG);
  if (ended > 0 && WIFSIGNALED(status) && !spool.empty()) spool::note_killed(spool, ended, WTERMSIG(status));
  return ended;
}

int wait_for_job(pid_t job, const HeldSignals& signals, const std::string& spool) {
  for (;;) {
    int status = 0;
    for (pid_t ended = 0; (ended = reap(status, spool)) > 0;) {
      if (ended == job) return exit_code_of(status);
    }
    const std::optional<siginfo_t> signal = signals.take({.tv_sec = 1});
    if (!signal) continue;
    // The terminal sends Ctrl-C to the job as well, and a second one would cut its clean-up short.
    const bool from_keyboard = signal->si_code == SI_KERNEL && signal->si_signo != SIGHUP;
    if (!from_keyboard || ::getpgid(job) != ::getpgrp()) ::kill(job, signal->si_signo);
  }
}

bool has_children(const std::string& spool) {
  pid_t ended = 0;
  for (int status = 0; (ended = reap(status, spool)) > 0;) {
  }
  return ended == 0;
}

void wait_for_orphans(const HeldSignals& signals, const std::string& spool) {
  // One that was started a moment ago may not have made its first NVTX call yet.
  const auto grace_ends = std::chrono::steady_clock::now() + std::chrono::seconds(2);
  for (bool told = false; has_children(spool);) {
    if (std::chrono::steady_clock::now() > grace_ends) {
      const int writers = spool.empty() ? 0 : spool::count_writers(spool);
      if (writers == 0) return;
      if (!std::exchange(told, true)) {
        say(fmt::format("the command has ended; waiting for {} of its processes (Ctrl-C to stop)", writers));
      }
    }
    if (signals.take({.tv_nsec = 100'000'000})) return;
  }
}

}  // namespace

int run_job(const std::vector<std::string>& command, const Environment& environment,
            const std::string& spool) {
  ::prctl(PR_SET_CHILD_SUBREAPER, 1);
  const HeldSignals signals;
  const int exit_code = wait_for_job(spawn(command, environment, signals), signals, spool);
  wait_for_orphans(signals, spool);
  return exit_code;
}

}  // namespace ampscope::cli
