// What a first reading keeps of a process, so that a second can leave out all but a window of steps.
#pragma once

#include <limits>
#include <memory>
#include <set>

#include "analyzers/base/intervals.hpp"
#include "analyzers/process/step_window.hpp"

namespace ampscope {

/// From the first up to, and not including, the second.
struct Numbers {
  static constexpr std::int64_t kLowest = std::numeric_limits<std::int64_t>::min();
  static constexpr std::int64_t kHighest = std::numeric_limits<std::int64_t>::max();

  std::int64_t from = kLowest;
  std::int64_t until = kHighest;

  bool holds(std::int64_t number) const { return from <= number && number < until; }
};

struct OutlinedStep {
  std::int64_t number = 0;
  Interval host;
  /// Correlation ids rise with time, so these are of the work that the step launched.
  Numbers launches;
};

struct Outline {
  /// Those that may be in the window, and the one before. Steps that were cut short are not among them.
  std::vector<OutlinedStep> steps;
  std::int64_t step_count = 0;
  Numbers numbers;  ///< Of all its whole steps.
  /// Work that later steps launched, and that runs before the last of `steps` has ended.
  std::set<CorrelationId> early_work;
  std::size_t steps_cut_short = 0;
  bool numbers_replaced = false;
  bool launches_rise = true;  ///< Not if a tool's 32-bit ids have come round.
  bool has_times = true;
  std::optional<int> rank;
  std::optional<Interval> recorded;  ///< Its steps in Unix time, if `record` saw them.
};

/// The outline is complete once the sink is finished.
std::unique_ptr<ProcessSink> outlining_sink(const StringPool& strings, const Classifier& classifier,
                                            const StepWindow& window, Outline& outline);

}  // namespace ampscope
