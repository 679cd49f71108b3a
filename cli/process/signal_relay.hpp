// Passes the job each signal that only `record` got, and no other.
//
// A signal does not say who else was sent it. The terminal and `kill -- -PGID` send it to the process group,
// systemd and some of Slurm's plugins to each process in turn, and Kubernetes and Slurm's cgroup plugin to
// `record` alone. So two idle children stand beside the job as witnesses, one in its process group and one
// outside. `record` gives a sender a moment to reach everyone, and then asks the witness that the sender
// could not have told from the job.
#pragma once

#include <chrono>
#include <deque>

#include "cli/process/spawn.hpp"
#include "cli/process/witness.hpp"

namespace ampscope::cli {

class SignalRelay {
 public:
  /// `signals` holds all of them.
  SignalRelay(pid_t job, const std::vector<std::string>& command, const HeldSignals& signals);

  /// Waits a moment for a signal or for a child's state to change, and passes on what is due.
  void wait();

  /// Call while the job is stopped. If job control did that, `record` stops too, since the shell sees only
  /// `record`.
  void follow_stop(int signal);

 private:
  using Clock = std::chrono::steady_clock;

  struct Received {
    siginfo_t info;
    Clock::time_point earliest;  ///< It was sent after this.
    Clock::time_point due;
  };

  void receive(const siginfo_t& info);
  void pass_on(const Received& signal);

  pid_t job_;
  const HeldSignals& signals_;
  Witness in_group_;
  Witness outside_group_;
  std::deque<Received> received_;
  Clock::time_point none_pending_at_ = Clock::now();
  bool is_asked_to_stop_ = false;
};

}  // namespace ampscope::cli
