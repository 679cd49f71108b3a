// Which of a run's steps have detail.
#pragma once

#include <vector>

#include "analyzers/model/run.hpp"

namespace ampscope {

struct Window {
  std::int64_t first_step = 0;
  std::int64_t end_step = 0;  ///< The number after its last.
  std::int64_t steps = 0;
  /// A change of pace opens a window, so each stands for itself and for the steps up to the next.
  std::int64_t stands_for = 0;
};

struct Windows {
  std::vector<Window> all;  ///< In order. A step is in one if any rank has its detail.
  std::int64_t steps_with_detail = 0;
  std::int64_t steps_without = 0;

  bool hold(std::int64_t step) const;
  /// For how many of the run's steps one with detail stands.
  double weight_of(std::int64_t step) const;
};

Windows find_windows(const Run& run);

}  // namespace ampscope
