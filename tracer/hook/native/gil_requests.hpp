// Makes a thread that runs Python answer at once, instead of after the switch interval of 5 ms.
//
// Otherwise a sample would be taken where the job next lets go of the GIL by itself, and the time of a short
// function in pure Python would be put down to the PyTorch operator that follows it.
#pragma once

#include <atomic>

namespace ampscope::shim {

class GilRequest {
 public:
  /// `answer` may be called with the GIL, on the thread that holds it.
  GilRequest(int python_minor, void (*answer)()) : python_minor_(python_minor), answer_(answer) {}

  /// Call it without the GIL, just before taking that.
  void make();
  /// Call it with the GIL, or in a forked child.
  void withdraw();

 private:
  static int call_answer(void* self);

  int python_minor_;
  void (*answer_)();
  std::atomic<unsigned long> jobs_interval_{0};
  std::atomic<bool> is_queued_{false};
};

}  // namespace ampscope::shim
