// Everything that `ampscope report` says about a run.
#pragma once

#include <vector>

#include "analyzers/amp.hpp"
#include "analyzers/bandwidth.hpp"
#include "analyzers/exposure.hpp"
#include "analyzers/finding.hpp"
#include "analyzers/hang.hpp"
#include "analyzers/hotspots.hpp"
#include "analyzers/pipeline.hpp"
#include "analyzers/prediction/forecast.hpp"
#include "analyzers/run.hpp"
#include "analyzers/step_statistics.hpp"

namespace ampscope {

struct LaneResult {
  const Rank* rank = nullptr;
  const Lane* lane = nullptr;
  std::optional<SplitStatistics> steps;
};

struct Report {
  Run run;
  StepSummary summary;
  std::vector<LaneResult> lanes;  ///< By rank and device. They point into `run`.
  AmpResult amp;
  std::vector<BandwidthRow> bandwidth;
  std::vector<BandwidthRow> baseline;
  std::optional<Exposure> exposure;
  std::optional<PipelineResult> pipeline;
  std::optional<Forecast> forecast;  ///< Of a data-parallel run on several ranks.
  std::vector<RankStanding> unfinished;
  Hotspots hotspots;
  Findings findings;  ///< Worst first.
};

/// `baseline` is the bandwidth of a benchmark on the same machines, or empty.
Report analyze(Run run, const std::vector<BandwidthRow>& baseline = {});

}  // namespace ampscope
