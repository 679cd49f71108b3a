#include "cli/process/signal_relay.hpp"

#include <unistd.h>

#include <algorithm>

#include "cli/process/interruption.hpp"

namespace ampscope::cli {
namespace {

/// How long a sender may take from one process to the next. A signal for `record` alone is late by this much.
constexpr std::chrono::milliseconds kSendersTime(200);

bool is_of_job_control(int signal) { return signal == SIGTSTP || signal == SIGTTIN || signal == SIGTTOU; }

bool is_any_pending() {
  sigset_t pending{};
  ::sigpending(&pending);
  for (int signal = 1; signal < NSIG; ++signal) {
    if (::sigismember(&pending, signal) == 1) return true;
  }
  return false;
}

}  // namespace

SignalRelay::SignalRelay(pid_t job, const std::vector<std::string>& command, const HeldSignals& signals)
    : job_(job),
      signals_(signals),
      in_group_(command, Witness::Group::ours),
      outside_group_(command, Witness::Group::its_own) {}

void SignalRelay::wait() {
  const Clock::time_point now = Clock::now();
  if (!is_any_pending()) none_pending_at_ = now;
  const std::chrono::nanoseconds patience =
      received_.empty() ? kSendersTime : std::max(received_.front().due - now, Clock::duration::zero());
  if (const std::optional<siginfo_t> info = signals_.take({.tv_nsec = patience.count()})) receive(*info);
  for (; !received_.empty() && received_.front().due <= Clock::now(); received_.pop_front())
    pass_on(received_.front());
}

void SignalRelay::receive(const siginfo_t& info) {
  if (is_of_job_control(info.si_signo)) is_asked_to_stop_ = true;
  if (info.si_signo == SIGCONT) {
    // The kernel too drops the stop signals that are pending, so a witness may never have seen them.
    is_asked_to_stop_ = false;
    std::erase_if(received_, [](const Received& each) { return is_of_job_control(each.info.si_signo); });
  }
  received_.push_back({info, none_pending_at_, Clock::now() + kSendersTime});
}

void SignalRelay::pass_on(const Received& signal) {
  const int number = signal.info.si_signo;
  const WitnessQuestion question{number, signal.earliest - kSendersTime};
  // With no witness, only the terminal's signals are known to have gone to the group.
  const bool went_to_group =
      in_group_.ask(question).value_or(signal.info.si_code == SI_KERNEL && number != SIGHUP);
  const bool went_to_each = outside_group_.ask(question).value_or(false);
  const pid_t jobs_group = ::getpgid(job_);
  if (jobs_group == ::getpgrp() ? went_to_group : went_to_each) return;
  if (went_to_group && jobs_group == job_) {
    // Without `record`, a job that makes itself a group's leader, as `timeout` does, would have led this
    // group.
    ::killpg(job_, number);
  } else if (signal.info.si_code == SI_QUEUE) {
    ::sigqueue(job_, number, signal.info.si_value);
  } else {
    ::kill(job_, number);
  }
}

void SignalRelay::follow_stop(int signal) {
  // A debugger that stops the job alone will continue it alone, and `record` would stay stopped.
  if (!is_asked_to_stop_ || !received_.empty() || is_any_pending()) return;
  is_asked_to_stop_ = false;
  raise_unhandled(signal);
}

}  // namespace ampscope::cli
