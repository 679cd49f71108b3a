// What the findings about overflows and the updates of the weights hold.
#pragma once

#include <string>
#include <vector>

#include "analyzers/numerics/amp.hpp"
#include "analyzers/numerics/rounding.hpp"
#include "analyzers/numerics/spikes.hpp"

namespace ampscope {

struct ScaleTrouble {
  AmpReason reason;
  ScalerResult scaler;  ///< The worst.
  OverflowEvent event;  ///< The overflow that began the trouble, or else the last.
  std::optional<OverflowEvent> first_bad_loss;
};

struct IncurableOverflows {
  std::int64_t count = 0;
  OverflowEvent first;
  std::int64_t began_as_inf = 0;
  std::int64_t began_as_nan = 0;
};

struct LossSpikes {
  Spike worst;
  std::vector<Spike> first_others;
  std::int64_t count = 0;
  std::optional<double> norm;  ///< In the worst one's step.
  std::optional<double> usual_norm;
  bool is_clipped = false;
};

struct LostUpdates {
  double share = 0;
  std::int64_t sampled_steps = 0;
  std::vector<LayerRounding> worst;
  std::int64_t frozen_layers = 0;  ///< That lose nearly all.
  std::int64_t layers = 0;
};

struct SkipDisagreement {
  struct Sides {
    std::int64_t step = 0;
    std::vector<RankNumber> applied;
    std::vector<RankNumber> skipped;
  };
  std::int64_t updates = 0;
  std::vector<Sides> first_few;
};

struct PeriodicSkips {
  std::int64_t period = 0;
  std::int64_t times = 0;
};

struct SchedulerOnSkips {
  std::int64_t ticks = 0;
  std::int64_t on_skipped_steps = 0;
};

/// The three ways in which weights are never updated. A scaler is named only if there are several.
struct AllStepsSkipped {
  std::optional<int> scaler;
  std::int64_t steps = 0;
  bool may_still_be_searching = false;
};

struct OptimizerNeverRan {};

struct WeightsUnchanged {
  std::optional<int> scaler;
  std::int64_t steps_checked = 0;
};

struct RanksDiverged {
  struct Side {
    std::string checksum;
    std::vector<RankNumber> ranks;
  };
  std::vector<Side> first_few;
};

}  // namespace ampscope
