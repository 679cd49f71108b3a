#include "cli/process/job_process.hpp"

#include <fmt/format.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <optional>
#include <utility>

#include "cli/process/interruption.hpp"
#include "cli/process/signal_relay.hpp"
#include "cli/process/standard_streams.hpp"
#include "tracer/spool/directory.hpp"
#include "tracer/spool/last_words.hpp"

namespace ampscope::cli {
namespace {

/// Returns 0 if no child's state has changed, and -1 if no child is left.
pid_t reap(int& status, const std::string& spool) {
  const pid_t child = ::waitpid(-1, &status, WNOHANG | WUNTRACED | WCONTINUED);
  if (child > 0 && WIFSIGNALED(status)) spool::note_killed(spool, child, WTERMSIG(status));
  return child;
}

bool has_children(const std::string& spool) {
  pid_t child = 0;
  for (int status = 0; (child = reap(status, spool)) > 0;) {
  }
  return child == 0;
}

}  // namespace

void adopt_orphans() { ::prctl(PR_SET_CHILD_SUBREAPER, 1); }

int wait_for_job(pid_t job, const std::vector<std::string>& command, const HeldSignals& signals,
                 const std::string& spool) {
  SignalRelay relay(job, command, signals);
  if (::access(witness_program().c_str(), X_OK) != 0)
    say(witness_program() +
        " is missing, so a signal that is sent to all of the job's processes may arrive twice");
  for (std::optional<int> stopped_by;; relay.wait()) {
    int status = 0;
    for (pid_t child = 0; (child = reap(status, spool)) > 0;) {
      if (child != job) continue;
      if (WIFEXITED(status) || WIFSIGNALED(status)) return status;
      stopped_by = WIFSTOPPED(status) ? std::optional(WSTOPSIG(status)) : std::nullopt;
    }
    if (stopped_by) relay.follow_stop(*stopped_by);
  }
}

void wait_for_orphans(const std::string& spool) {
  const HeldSignals signals;
  // One that was started a moment ago may not have made its first NVTX call yet.
  const auto grace_ends = std::chrono::steady_clock::now() + std::chrono::seconds(2);
  for (bool told = false; has_children(spool);) {
    if (std::chrono::steady_clock::now() > grace_ends) {
      const int writers = spool::count_writers(spool);
      if (writers == 0) return;
      if (!std::exchange(told, true)) {
        say(fmt::format("the command has ended; waiting for {} of its processes (Ctrl-C to stop)", writers));
      }
    }
    if (signals.take({.tv_nsec = 100'000'000})) return;
  }
}

int end_as_job_did(int status) {
  if (WIFSIGNALED(status)) {
    // A core of this process could replace the job's.
    ::prctl(PR_SET_DUMPABLE, 0);
    raise_unhandled(WTERMSIG(status));
  }
  // The first process of a container cannot die of its own signal.
  return exit_code_of(status);
}

}  // namespace ampscope::cli
