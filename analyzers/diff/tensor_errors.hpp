// The relative error of each fingerprinted tensor, and the first that rounding does not explain.
#pragma once

#include <optional>
#include <set>
#include <vector>

#include "analyzers/diff/tensor_pairs.hpp"
#include "analyzers/model/thresholds.hpp"

namespace ampscope {

/// The largest errors among a module's calls, ranks and parameters in one step.
struct ModuleErrors {
  std::string module;
  std::optional<double> weights;
  std::optional<double> forward;
  std::optional<double> backward;
  std::optional<double> gradient;
};

struct TensorComparison {
  std::set<std::int64_t> steps;
  std::int64_t compared = 0;
  std::int64_t unpaired = 0;
  std::optional<Difference> first_bits;
  std::optional<Difference> beyond_rounding;
  /// Step 0's weights were measured, and differ by no more than rounding.
  bool initial_weights_agree = false;
  /// The first step has weights that are already too far apart to judge a module by.
  bool begins_apart = false;
  /// The step of `modules`: that of the difference, or else the first.
  std::optional<std::int64_t> modules_step;
  std::vector<ModuleErrors> modules;  ///< In the order in which their forward passes end.
};

TensorComparison compare_tensors(Both<const Run*> runs, const Likeness& likeness,
                                 const thresholds::RoundingBounds& bounds);

}  // namespace ampscope
