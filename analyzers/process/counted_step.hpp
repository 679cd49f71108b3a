// What each step of a hooked job worked on: its batches, and its FLOPs from those of the counted step.
#pragma once

#include <map>
#include <optional>

#include "tracer/records/records.hpp"

namespace ampscope {

/// The sum of some batches. They are reals, so that no damaged size can overflow them.
struct Batches {
  double samples = 0;
  double elements = 0;
  double tokens = 0;
  double pairs = 0;  ///< Of places in one sequence.

  void add(double own_samples, double own_elements, std::optional<std::int64_t> length);
};

/// The step whose operators the hook wrote down.
struct CountedStep {
  Batches batches;
  double flops = 0;
  double attention = 0;  ///< The part that grows with the square of a sequence's length.

  double flops_for(const Batches& other) const;
};

/// Nothing if any part of the step cannot be counted. `operators` are by their index. Calls without gradients
/// count only `with_inference`, since they may have been an evaluation.
std::optional<CountedStep> count_step(const std::map<std::int64_t, Operator>& operators,
                                      const StringPool& strings, bool with_inference);

}  // namespace ampscope
