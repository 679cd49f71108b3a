#include "cli/process/spawn.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>

#include "tracer/records/sink.hpp"

namespace ampscope::cli {
namespace {

/// A command with all that exec needs, since a child of fork must not allocate.
class Program {
 public:
  Program(std::vector<std::string> command, const Environment& environment) : command_(std::move(command)) {
    for (const auto& [name, value] : environment) variables_.push_back(fmt::format("{}={}", name, value));
    arguments_ = pointers_to(command_);
    environment_ = pointers_to(variables_);
  }

  /// Returns only if it failed, with errno set.
  void execute(const HeldSignals& signals) const {
    signals.hand_over();
    ::execvpe(arguments_.front(), arguments_.data(), environment_.data());
  }

  [[noreturn]] void fail(int error, const std::optional<std::string>& log = std::nullopt) const {
    throw InputError(command_.front(),
                     fmt::format("cannot be run: {}. Check {}.", std::strerror(error),
                                 log ? "that " + *log + " can be written" : "the command after `--`"));
  }

 private:
  std::vector<std::string> command_;
  std::vector<std::string> variables_;
  std::vector<char*> arguments_;
  std::vector<char*> environment_;
};

bool detach_to(const std::string& log) {
  const int input = ::open("/dev/null", O_RDONLY | O_CLOEXEC);
  const int output = ::open(log.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
  return input >= 0 && output >= 0 && ::setpgid(0, 0) == 0 && ::dup2(input, STDIN_FILENO) >= 0 &&
         ::dup2(output, STDOUT_FILENO) >= 0 && ::dup2(output, STDERR_FILENO) >= 0;
}

}  // namespace

// If SIGCHLD were ignored, the child's exit code would be lost.
HeldSignals::HeldSignals(Which which) : ignored_children_(std::signal(SIGCHLD, SIG_DFL) == SIG_IGN) {
  which == Which::all ? ::sigfillset(&held_) : ::sigemptyset(&held_);
  for (const int signal : {SIGCHLD, SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2}) {
    ::sigaddset(&held_, signal);
  }
  ::pthread_sigmask(SIG_BLOCK, &held_, &before_);
}

HeldSignals::~HeldSignals() {
  const timespec no_wait{};
  while (::sigtimedwait(&held_, nullptr, &no_wait) > 0) {
  }
  ::pthread_sigmask(SIG_SETMASK, &before_, nullptr);
}

std::optional<siginfo_t> HeldSignals::take(timespec patience) const {
  siginfo_t info{};
  const int signal = ::sigtimedwait(&held_, &info, &patience);
  const bool is_news_of_a_child = signal == SIGCHLD && info.si_code > 0;
  // A write that fails raises SIGPIPE or SIGXFSZ in the writer's own name.
  const bool is_our_own = info.si_code == SI_USER && info.si_pid == ::getpid();
  return signal > 0 && !is_news_of_a_child && !is_our_own ? std::optional(info) : std::nullopt;
}

void HeldSignals::hand_over() const {
  // A signal that comes before exec must not run a handler of ours.
  for (int signal = 1; signal < NSIG; ++signal) {
    struct sigaction action{};
    if (::sigaction(signal, nullptr, &action) == 0 && action.sa_handler != SIG_IGN &&
        action.sa_handler != SIG_DFL)
      std::signal(signal, SIG_DFL);
  }
  if (ignored_children_) std::signal(SIGCHLD, SIG_IGN);
  ::pthread_sigmask(SIG_SETMASK, &before_, nullptr);
}

// posix_spawn cannot hand on an ignored SIGCHLD, and glibc's leaves two more signals ignored in the child.
pid_t spawn(std::vector<std::string> command, const Environment& environment, const HeldSignals& signals,
            const std::optional<std::string>& log) {
  const Program program(std::move(command), environment);
  int errors[2] = {};
  if (::pipe2(errors, O_CLOEXEC) != 0) program.fail(errno, log);
  const pid_t parent = ::getpid();
  const pid_t child = ::fork();
  if (child == 0) {
    if (!log) die_with(parent);
    if (!log || detach_to(*log)) program.execute(signals);
    const int error = errno;
    [[maybe_unused]] const ssize_t ignored = ::write(errors[1], &error, sizeof error);
    ::_exit(1);
  }
  int error = errno;
  ::close(errors[1]);
  const bool failed = child < 0 || ::read(errors[0], &error, sizeof error) > 0;
  ::close(errors[0]);
  if (!failed) return child;
  if (child > 0) ::waitpid(child, nullptr, 0);
  program.fail(error, log);
}

void become(std::vector<std::string> command, const Environment& environment, const HeldSignals& signals) {
  const Program program(std::move(command), environment);
  // Our own writes may have failed, and a signal that is pending outlives exec.
  sigset_t of_writes{};
  ::sigemptyset(&of_writes);
  for (const int signal : {SIGPIPE, SIGXFSZ}) ::sigaddset(&of_writes, signal);
  for (const timespec no_wait{}; ::sigtimedwait(&of_writes, nullptr, &no_wait) > 0;) {
  }
  program.execute(signals);
  program.fail(errno);
}

void die_with(pid_t parent) {
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (::getppid() != parent) ::raise(SIGKILL);
}

std::vector<char*> pointers_to(std::vector<std::string>& words) {
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  return pointers;
}

int exit_code_of(int status) { return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status); }

}  // namespace ampscope::cli
