// Starting a child process, and taking the signals that are meant for it.
#pragma once

#include <sys/types.h>

#include <csignal>
#include <optional>
#include <string>
#include <vector>

#include "cli/process/job_environment.hpp"

namespace ampscope::cli {

/// While it lives, SIGCHLD and the signals that a child should get wait to be taken instead of acting. Any
/// that are left at its end are dropped: they were meant for the child.
class HeldSignals {
 public:
  HeldSignals();
  HeldSignals(const HeldSignals&) = delete;
  HeldSignals& operator=(const HeldSignals&) = delete;
  ~HeldSignals();

  const sigset_t& mask_before() const { return before_; }

  /// Waits for a signal. Nothing if none came, or if a child's state changed first.
  std::optional<siginfo_t> take(timespec patience) const;

 private:
  sigset_t held_{};
  sigset_t before_{};
};

/// Starts `command`, found on the PATH and with no shell. With a `log`, the child has no input, appends its
/// output to that file, and leads a process group, so that it can be ended with all that it starts.
/// Throws InputError.
pid_t spawn(std::vector<std::string> command, const Environment& environment, const HeldSignals& signals,
            const std::optional<std::string>& log = std::nullopt);

/// A status from waitpid as a shell gives it.
int exit_code_of(int status);

}  // namespace ampscope::cli
