#include "cli/process/spawn.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>

#include "tracer/records/sink.hpp"

namespace ampscope::cli {
namespace {

/// Arguments or variables as exec takes them.
std::vector<char*> pointers_to(std::vector<std::string>& words) {
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  return pointers;
}

struct SpawnSettings {
  posix_spawn_file_actions_t files{};
  posix_spawnattr_t attributes{};

  SpawnSettings() {
    ::posix_spawn_file_actions_init(&files);
    ::posix_spawnattr_init(&attributes);
  }
  SpawnSettings(const SpawnSettings&) = delete;
  SpawnSettings& operator=(const SpawnSettings&) = delete;
  ~SpawnSettings() {
    ::posix_spawnattr_destroy(&attributes);
    ::posix_spawn_file_actions_destroy(&files);
  }
};

}  // namespace

HeldSignals::HeldSignals() {
  // If it were ignored, the child's exit code would be lost.
  std::signal(SIGCHLD, SIG_DFL);
  ::sigemptyset(&held_);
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
  return signal > 0 && signal != SIGCHLD ? std::optional(info) : std::nullopt;
}

pid_t spawn(std::vector<std::string> command, const Environment& environment, const HeldSignals& signals,
            const std::optional<std::string>& log) {
  std::vector<std::string> variables;
  for (const auto& [name, value] : environment) variables.push_back(fmt::format("{}={}", name, value));

  SpawnSettings settings;
  ::posix_spawnattr_setsigmask(&settings.attributes, &signals.mask_before());
  ::posix_spawnattr_setflags(&settings.attributes,
                             log ? POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETPGROUP : POSIX_SPAWN_SETSIGMASK);
  if (log) {
    ::posix_spawn_file_actions_addopen(&settings.files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    ::posix_spawn_file_actions_addopen(&settings.files, STDOUT_FILENO, log->c_str(),
                                       O_WRONLY | O_CREAT | O_APPEND, 0666);
    ::posix_spawn_file_actions_adddup2(&settings.files, STDOUT_FILENO, STDERR_FILENO);
  }
  pid_t child = 0;
  const int error = ::posix_spawnp(&child, command.front().c_str(), &settings.files, &settings.attributes,
                                   pointers_to(command).data(), pointers_to(variables).data());
  if (error != 0) {
    throw InputError(command.front(),
                     fmt::format("cannot be run: {}. Check {}.", std::strerror(error),
                                 log ? "that " + *log + " can be written" : "the command after `--`"));
  }
  return child;
}

int exit_code_of(int status) { return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status); }

}  // namespace ampscope::cli
