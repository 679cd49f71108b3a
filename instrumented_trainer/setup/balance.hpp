#pragma once

#include <algorithm>
#include <limits>
#include <vector>

namespace ampscope::trainer {

/// Cuts a chain of layers into stages whose slowest is as fast as can be, and returns how many layers each
/// has. There must be at least as many layers as stages.
inline std::vector<int> balance_by_cost(const std::vector<double>& costs, int stages) {
  struct Cut {
    double slowest = std::numeric_limits<double>::infinity();
    int last_stage = 0;
  };
  const int layers = static_cast<int>(costs.size());
  // The best way to make `stage` stages of the first `end` layers.
  std::vector best(stages + 1, std::vector<Cut>(layers + 1));
  best[0][0].slowest = 0;
  for (int stage = 1; stage <= stages; ++stage) {
    for (int end = stage; end <= layers; ++end) {
      double cost = 0;
      for (int length = 1; length <= end; ++length) {
        cost += costs[end - length];
        const double slowest = std::max(cost, best[stage - 1][end - length].slowest);
        if (slowest < best[stage][end].slowest) best[stage][end] = {slowest, length};
      }
    }
  }
  std::vector<int> balance(stages);
  for (int stage = stages, end = layers; stage > 0; end -= balance[--stage]) {
    balance[stage - 1] = best[stage][end].last_stage;
  }
  return balance;
}

}  // namespace ampscope::trainer
