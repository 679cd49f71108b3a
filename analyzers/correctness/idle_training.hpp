// Whether the updates reach every weight that is meant to train.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "analyzers/model/cause.hpp"
#include "analyzers/model/run.hpp"

namespace ampscope {

/// Weights that are meant to train and never change, for `no_gradient` or `not_in_optimizer`.
struct IdleWeights {
  Cause cause = Cause::no_gradient;
  std::vector<std::string> modules;  ///< As outermost_modules() gives them.
  std::vector<std::string> parameters;
  double share = 0;  ///< Of the trainable elements.
  std::int64_t first_step = 0;
  std::int64_t last_step = 0;
};

struct GradientsKept {
  std::optional<int> optimizer;  ///< If there are several.
  std::int64_t steps_checked = 0;
};

struct ZeroRate {
  std::optional<int> optimizer;
  std::int64_t from = 0;
  std::int64_t steps = 0;
  std::vector<RankNumber> ranks;  ///< Empty if it is so on all.
};

struct TrainingCheck {
  bool follows_weights = false;  ///< For long enough that idle ones would show.
  std::vector<IdleWeights> idle;
  std::optional<GradientsKept> gradients_kept;
  std::optional<ZeroRate> zero_rate;
};

TrainingCheck check_training(const Run& run);

}  // namespace ampscope
