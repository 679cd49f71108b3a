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
  enum class Which { requests_to_end, all };

  explicit HeldSignals(Which which = Which::requests_to_end);
  HeldSignals(const HeldSignals&) = delete;
  HeldSignals& operator=(const HeldSignals&) = delete;
  ~HeldSignals();

  /// Waits for a signal from outside. Nothing if none came, or if a child's state changed first.
  std::optional<siginfo_t> take(timespec patience) const;

  /// Call just before exec. The new program gets the mask and the ignored signals that this one was given.
  void hand_over() const;

 private:
  sigset_t held_{};
  sigset_t before_{};
  bool ignored_children_;
};

/// Starts `command`, found on the PATH and with no shell. With a `log`, the child has no input, appends its
/// output to that file, and leads a process group, so that it can be ended with all that it starts. Without
/// one, this process stands in for the child, which dies with it. Throws InputError.
pid_t spawn(std::vector<std::string> command, const Environment& environment, const HeldSignals& signals,
            const std::optional<std::string>& log = std::nullopt);

/// Makes this process run `command` instead. Throws InputError.
[[noreturn]] void become(std::vector<std::string> command, const Environment& environment,
                         const HeldSignals& signals);

/// For a child after fork: SIGKILL for `parent`, which cannot be passed on, ends the child too.
void die_with(pid_t parent);

/// Arguments or variables as exec takes them.
std::vector<char*> pointers_to(std::vector<std::string>& words);

/// A status from waitpid as a shell gives it.
int exit_code_of(int status);

}  // namespace ampscope::cli
