// What each step of a hooked job worked on: its batches, and its FLOPs from those of the counted step.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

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

/// The step, or why some part of it cannot be counted.
struct StepCount {
  std::optional<CountedStep> step;
  std::string obstacle;
};

/// `operators` are by their index. Calls without gradients count only `with_inference`, since they may have
/// been an evaluation.
StepCount count_step(const std::map<std::int64_t, Operator>& operators, const StringPool& strings,
                     bool with_inference);

/// How a step trains. Only steps that train alike have FLOPs in proportion to their batches.
struct StepKind {
  std::set<StringId> models;  ///< That it called with gradients.
  std::int64_t calls = 0;     ///< Of those.
  std::int64_t batches = 0;
  std::int64_t backward_passes = 0;

  auto operator<=>(const StepKind&) const = default;
  /// More micro-batches, or more calls before one backward pass, are more of the same.
  bool is_like(const StepKind& other) const;
};

/// The kind that the hook counted, which recurs. Nothing if too many steps are not like it.
std::optional<StepKind> usual_kind(const std::vector<StepKind>& steps);

}  // namespace ampscope
