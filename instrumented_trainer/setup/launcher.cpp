#include "instrumented_trainer/setup/launcher.hpp"

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <map>
#include <string>

#include "instrumented_trainer/setup/placement.hpp"

namespace ampscope::trainer {
namespace {

constexpr unsigned kSecondsBeforeKill = 5;

void set_number(const char* name, int value) { setenv(name, std::to_string(value).c_str(), 1); }

class Supervisor {
 public:
  Supervisor() {
    // An inherited SIG_IGN would hide the ranks' exits.
    std::signal(SIGCHLD, SIG_DFL);
    sigemptyset(&awaited_);
    for (const int signal : {SIGCHLD, SIGALRM, SIGINT, SIGTERM, SIGHUP}) sigaddset(&awaited_, signal);
    sigprocmask(SIG_BLOCK, &awaited_, &inherited_mask_);
  }

  /// A rank is a new program and not just a fork, because nsys follows only those.
  void start(int rank, char** argv, int store_socket) {
    set_number("RANK", rank);
    set_number("LOCAL_RANK", rank);
    const std::string program = std::filesystem::read_symlink("/proc/self/exe");
    const pid_t parent = getpid();
    const pid_t child = fork();
    if (child < 0) throw std::system_error(errno, std::generic_category(), "cannot start a rank");
    if (child == 0) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      if (rank != 0) close(store_socket);
      sigprocmask(SIG_SETMASK, &inherited_mask_, nullptr);
      if (getppid() == parent) execv(program.c_str(), argv);
      _exit(127);
    }
    ranks_[child] = rank;
  }

  int wait() {
    while (!ranks_.empty()) {
      const int signal = sigwaitinfo(&awaited_, nullptr);
      if (signal == SIGCHLD) {
        reap();
      } else if (signal == SIGALRM) {
        stop(SIGKILL);
      } else if (signal > 0) {
        if (code_ == 0) code_ = 128 + signal;
        stop(signal);
      }
    }
    return code_;
  }

 private:
  void stop(int signal) {
    if (sent_ == 0) alarm(kSecondsBeforeKill);
    sent_ = signal;
    for (const auto& [pid, rank] : ranks_) kill(pid, signal);
  }

  void reap() {
    int status = 0;
    while (true) {
      const pid_t pid = waitpid(-1, &status, WNOHANG);
      if (pid <= 0) break;
      const auto ended = ranks_.extract(pid);
      if (ended && status != 0) note_failure(ended.mapped(), status);
    }
    if (code_ != 0 && sent_ == 0) stop(SIGTERM);
  }

  /// A killed rank can be reaped after the peers that failed for lack of it, and is still the cause.
  void note_failure(int rank, int status) {
    if (WIFSIGNALED(status) && WTERMSIG(status) != sent_) {
      std::fprintf(stderr, "ampscope-trainer: rank %d died of signal %d (%s); stopping the others\n", rank,
                   WTERMSIG(status), strsignal(WTERMSIG(status)));
      if (code_ < 128) code_ = 128 + WTERMSIG(status);
    } else if (code_ == 0) {
      code_ = WEXITSTATUS(status);
      std::fprintf(stderr, "ampscope-trainer: rank %d exited with code %d; stopping the others\n", rank,
                   code_);
    }
  }

  sigset_t awaited_{};
  sigset_t inherited_mask_{};
  std::map<pid_t, int> ranks_;
  int sent_ = 0;
  int code_ = 0;
};

}  // namespace

int launch_local_ranks(int ranks, char** argv) {
  const Listener store = listen_on_loopback(0);
  set_number(kStoreSocketVariable, store.socket);
  set_number("MASTER_PORT", store.port);
  set_number("WORLD_SIZE", ranks);
  set_number("LOCAL_WORLD_SIZE", ranks);
  setenv("MASTER_ADDR", "127.0.0.1", 1);
  setenv("NCCL_SOCKET_IFNAME", "lo", 1);
  unsetenv("GLOO_SOCKET_IFNAME");
  unsetenv("TORCHELASTIC_USE_AGENT_STORE");

  Supervisor supervisor;
  for (int rank = 0; rank < ranks; ++rank) supervisor.start(rank, argv, store.socket);
  close(store.socket);
  return supervisor.wait();
}

}  // namespace ampscope::trainer
