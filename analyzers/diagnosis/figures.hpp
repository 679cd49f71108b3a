#pragma once

#include <vector>

#include "analyzers/measure/bandwidth.hpp"
#include "analyzers/measure/exposure.hpp"
#include "analyzers/measure/hotspots.hpp"
#include "analyzers/measure/pipeline.hpp"
#include "analyzers/measure/step_statistics.hpp"
#include "analyzers/numerics/amp.hpp"
#include "analyzers/replay/forecast.hpp"

namespace ampscope {

struct LaneResult {
  const Rank* rank = nullptr;
  const Lane* lane = nullptr;
  std::optional<SplitStatistics> steps;
};

/// A run and all that is measured of it, which is what findings are drawn from.
struct Figures {
  Run run;
  StepSummary summary;
  std::vector<LaneResult> lanes;  ///< By rank and device. They point into `run`.
  AmpResult amp;
  std::vector<BandwidthRow> bandwidth;
  std::vector<BandwidthRow> baseline;
  std::optional<Exposure> exposure;
  std::optional<PipelineResult> pipeline;
  std::optional<Forecast> forecast;  ///< Of a data-parallel run on several ranks.
  Hotspots hotspots;

  bool on_gpu() const { return !lanes.empty() && lanes.front().lane->device; }
};

}  // namespace ampscope
