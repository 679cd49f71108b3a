#include "cli/process/witness.hpp"

#include <poll.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <utility>

#include "cli/process/spawn.hpp"

namespace ampscope::cli {

std::string witness_program() { return capture_library_path().parent_path() / "ampscope" / "signal-witness"; }

Witness::Witness(std::vector<std::string> command, Group group) {
  const std::string program = witness_program();
  command.insert(command.begin(), "signal-witness");
  const std::vector<char*> arguments = pointers_to(command);
  int ends[2] = {};
  if (::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0) return;
  const pid_t parent = ::getpid();
  process_ = ::fork();
  if (process_ == 0) {
    die_with(parent);
    if (group == Group::its_own) ::setpgid(0, 0);
    for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) ::dup2(ends[1], stream);
    char* no_variables[] = {nullptr};
    ::execve(program.c_str(), arguments.data(), no_variables);
    ::_exit(1);
  }
  ::close(ends[1]);
  socket_ = ends[0];
}

std::optional<bool> Witness::ask(const WitnessQuestion& question) {
  constexpr int kPatienceMs = 100;
  constexpr int kMostTries = 50;
  if (::send(socket_, &question, sizeof question, MSG_NOSIGNAL) < 0) return std::nullopt;
  pollfd reply{socket_, POLLIN};
  // SIGSTOP for the whole job may have been followed by SIGCONT for `record` alone.
  for (int tries = 0; tries < kMostTries && ::poll(&reply, 1, kPatienceMs) == 0 && is_alive(); ++tries)
    ::kill(process_, SIGCONT);
  if (bool answer = false; ::recv(socket_, &answer, sizeof answer, MSG_DONTWAIT) == sizeof answer)
    return answer;
  dismiss();
  return std::nullopt;
}

/// Once it has been reaped with the job's other processes, its id may be another's.
bool Witness::is_alive() const { return process_ > 0 && ::waitpid(process_, nullptr, WNOHANG) == 0; }

void Witness::dismiss() {
  if (is_alive()) {
    ::kill(process_, SIGKILL);
    ::waitpid(process_, nullptr, 0);
  }
  process_ = -1;
  if (socket_ >= 0) ::close(std::exchange(socket_, -1));
}

}  // namespace ampscope::cli
