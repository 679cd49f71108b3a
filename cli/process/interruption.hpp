// What the program does when a signal ends it, at which point no destructor runs.
#pragma once

#include <atomic>
#include <chrono>
#include <string>
#include <string_view>
#include <vector>

namespace ampscope::cli {

/// From now on a signal that ends the program says so, and deals with all UnfinishedWork first. A signal
/// that is ignored, as under nohup, stays so.
void handle_interruptions();

/// From now on `signal` does nothing, and the system call that raised it fails. Unlike an ignored signal,
/// it still ends a program that this one starts.
void survive(int signal);

/// For this long, the signals that would end the program do nothing.
void disregard_interruptions(std::chrono::milliseconds time);

/// Sends this process `signal`, which has its default effect. Returns if that was a stop, or had none.
void raise_unhandled(int signal);

/// If a signal ends the program while this lives, `leftovers` are removed in order, and the user is told
/// `consequence`. For the main thread only.
class UnfinishedWork {
 public:
  explicit UnfinishedWork(std::string_view consequence, std::vector<std::string> leftovers = {});
  UnfinishedWork(const UnfinishedWork&) = delete;
  UnfinishedWork& operator=(const UnfinishedWork&) = delete;
  ~UnfinishedWork();

 private:
  friend void handle_interruptions();
  static void abandon_all(int signal);

  std::string consequence_;
  std::vector<std::string> leftovers_;
  std::atomic<UnfinishedWork*> older_;
};

}  // namespace ampscope::cli
