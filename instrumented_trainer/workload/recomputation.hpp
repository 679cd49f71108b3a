#pragma once

#include <utility>

namespace ampscope::trainer {

/// While one lives, this thread's forward passes repeat earlier ones, and leave BatchNorm's statistics alone.
class Recomputation {
 public:
  Recomputation() : outer_(std::exchange(active_, true)) {}
  Recomputation(const Recomputation&) = delete;
  Recomputation& operator=(const Recomputation&) = delete;
  ~Recomputation() { active_ = outer_; }

  static bool active() { return active_; }

 private:
  static inline thread_local bool active_ = false;
  bool outer_;
};

}  // namespace ampscope::trainer
