#pragma once

#include <algorithm>
#include <set>

#include "analyzers/diagnosis/figures.hpp"
#include "analyzers/model/thresholds.hpp"

namespace ampscope {

/// The steps that `stalls` accounts for, unless those are most of the run.
inline std::set<std::int64_t> stalled_steps(const Figures& figures) {
  std::set<std::int64_t> numbers;
  if (!figures.run_time) return numbers;
  for (const AccountedStep& step : figures.run_time->steps) {
    if (step.is_slow) numbers.insert(step.number);
  }
  const std::int64_t others = figures.run_time->steps_after_warm_up - std::ssize(numbers);
  if (others < std::max(std::ssize(numbers), static_cast<std::int64_t>(thresholds::kStepsOfAHabit)))
    numbers.clear();
  return numbers;
}

}  // namespace ampscope
