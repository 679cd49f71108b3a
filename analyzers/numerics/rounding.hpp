// Updates that are too small for the type that the weights are kept in.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "analyzers/model/run.hpp"

namespace ampscope {

struct LayerRounding {
  std::string module;
  std::string dtype;
  double weights = 0;  ///< That are due an update in the mean step, on one rank.
  double lost_share = 0;
};

/// Means over the run, in which a sample stands for the steps around it.
struct Rounding {
  /// Of the weights that were due an update, those that it left unchanged.
  std::optional<double> lost_share;
  /// The same, counting as lost only those of 16 bits whose optimizer does nothing about it.
  double avoidable_share = 0;
  bool compensated = false;
  std::int64_t sampled_steps = 0;
  std::vector<LayerRounding> layers;
};

Rounding measure_rounding(const Run& run);

}  // namespace ampscope
