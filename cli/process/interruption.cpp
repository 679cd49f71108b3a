#include "cli/process/interruption.hpp"

#include <unistd.h>

#include <csignal>
#include <utility>

#include "reports/formats/escaping.hpp"

namespace ampscope::cli {
namespace {

/// The signals that users, job schedulers and resource limits send.
constexpr std::pair<int, std::string_view> kEndingSignals[] = {
    {SIGINT, "SIGINT"},   {SIGTERM, "SIGTERM"}, {SIGHUP, "SIGHUP"},   {SIGQUIT, "SIGQUIT"},
    {SIGUSR1, "SIGUSR1"}, {SIGUSR2, "SIGUSR2"}, {SIGALRM, "SIGALRM"}, {SIGXCPU, "SIGXCPU"},
    {SIGXFSZ, "SIGXFSZ"}, {SIGPIPE, "SIGPIPE"}};

// A signal handler takes no arguments and no locks.
std::atomic<UnfinishedWork*> newest_work{nullptr};
std::atomic<bool> ending{false};
std::atomic<std::chrono::steady_clock::time_point> disregarded_until;

void handle_unless_ignored(int signal, void (*handler)(int)) {
  struct sigaction action{};
  if (::sigaction(signal, nullptr, &action) != 0 || action.sa_handler == SIG_IGN) return;
  action.sa_handler = handler;
  action.sa_flags = SA_RESTART;
  ::sigfillset(&action.sa_mask);
  ::sigaction(signal, &action, nullptr);
}

void print_from_handler(std::string_view text) {
  [[maybe_unused]] const ssize_t ignored = ::write(STDERR_FILENO, text.data(), text.size());
}

}  // namespace

void handle_interruptions() {
  for (const auto& [signal, name] : kEndingSignals)
    handle_unless_ignored(signal, UnfinishedWork::abandon_all);
}

void survive(int signal) {
  handle_unless_ignored(signal, [](int) {});
}

void disregard_interruptions(std::chrono::milliseconds time) {
  disregarded_until = std::chrono::steady_clock::now() + time;
}

void raise_unhandled(int signal) {
  std::signal(signal, SIG_DFL);
  sigset_t only{};
  sigset_t before{};
  ::sigemptyset(&only);
  ::sigaddset(&only, signal);
  ::pthread_sigmask(SIG_UNBLOCK, &only, &before);
  ::raise(signal);
  ::pthread_sigmask(SIG_SETMASK, &before, nullptr);
}

UnfinishedWork::UnfinishedWork(std::string_view consequence, std::vector<std::string> leftovers)
    : consequence_(reports::terminal_text(consequence)),
      leftovers_(std::move(leftovers)),
      older_(newest_work.load()) {
  newest_work = this;
}

UnfinishedWork::~UnfinishedWork() {
  std::atomic<UnfinishedWork*>* link = &newest_work;
  while (*link != this) link = &link->load()->older_;
  *link = older_.load();
  // The handler may be reading this on another thread, and is about to end the program.
  while (ending) ::pause();
}

void UnfinishedWork::abandon_all(int signal) {
  if (std::chrono::steady_clock::now() < disregarded_until.load() || ending.exchange(true)) return;
  // Files first, since printing may block.
  for (const UnfinishedWork* work = newest_work; work != nullptr; work = work->older_) {
    for (const std::string& path : work->leftovers_) {
      if (::unlink(path.c_str()) != 0) ::rmdir(path.c_str());
    }
  }
  // `ampscope report | head` ends without a message, as any program does.
  if (signal != SIGPIPE) {
    print_from_handler(::isatty(STDERR_FILENO) != 0 ? "\nampscope: stopped by " : "ampscope: stopped by ");
    for (const auto& [number, name] : kEndingSignals) print_from_handler(number == signal ? name : "");
    for (const UnfinishedWork* work = newest_work; work != nullptr; work = work->older_) {
      print_from_handler(work->consequence_.empty() ? "" : "; ");
      print_from_handler(work->consequence_);
    }
    print_from_handler("\n");
  }
  // Dying of the signal itself tells a shell to stop its script too.
  raise_unhandled(signal);
  // The first process of a container cannot die of its own signal.
  ::_exit(128 + signal);
}

}  // namespace ampscope::cli
