// Makes a thread that runs Python answer at once, instead of after the switch interval of 5 ms.
//
// Otherwise a sample would be taken where the job next lets go of the GIL by itself, and the time of a short
// function in pure Python would be put down to the PyTorch operator that follows it.
#pragma once

#include <atomic>
#include <chrono>

namespace ampscope::shim {

class GilRequest {
 public:
  /// `answer` may be called with the GIL, on the thread that holds it.
  GilRequest(int python_minor, void (*answer)());

  /// Call it without the GIL, just before taking that.
  void make();
  /// Gives the job its switch interval back. Any thread may call it, also without the GIL.
  static void withdraw();
  std::chrono::steady_clock::time_point made_at() const { return made_at_; }

 private:
  static int call_answer(void* self);

  int python_minor_;
  void (*answer_)();
  static inline std::atomic<unsigned long> jobs_interval_{0};
  std::atomic<std::chrono::steady_clock::time_point> made_at_{};
  std::atomic<bool> is_queued_{false};
};

}  // namespace ampscope::shim
