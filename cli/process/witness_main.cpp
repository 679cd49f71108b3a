// A process that only remembers the signals that it gets: see signal_relay.hpp. It starts with all of them
// blocked.
//
// It is a program of its own so that `pkill ampscope` and `pidof ampscope` do not find it. Its arguments are
// the job's command, so that `pkill -f train.py` does.
#include <poll.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <vector>

#include "witness_question.hpp"

int main() {
  using ampscope::cli::WitnessQuestion;
  constexpr std::size_t kMostRemembered = 4096;
  sigset_t all{};
  ::sigfillset(&all);
  const int signals = ::signalfd(-1, &all, SFD_NONBLOCK);
  if (signals < 0) return 1;
  std::vector<WitnessQuestion> seen;
  for (pollfd inputs[] = {{STDIN_FILENO, POLLIN}, {signals, POLLIN}}; ::poll(inputs, 2, -1) >= 0;) {
    for (signalfd_siginfo info{}; ::read(signals, &info, sizeof info) == sizeof info;) {
      // `record` wakes a witness that has been stopped.
      if (static_cast<pid_t>(info.ssi_pid) == ::getppid() && info.ssi_signo == SIGCONT) continue;
      if (seen.size() == kMostRemembered) seen.erase(seen.begin());
      seen.push_back({static_cast<int>(info.ssi_signo), std::chrono::steady_clock::now()});
    }
    if (inputs[0].revents == 0) continue;
    WitnessQuestion question;
    if (::read(STDIN_FILENO, &question, sizeof question) != sizeof question) return 0;
    const auto match = std::ranges::find_if(seen, [&](const WitnessQuestion& each) {
      return each.signal == question.signal && each.since >= question.since;
    });
    const bool answer = match != seen.end();
    if (answer) seen.erase(match);
    if (::write(STDIN_FILENO, &answer, sizeof answer) < 0) return 0;
  }
  return 1;
}
