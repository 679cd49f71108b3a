#pragma once

#include <memory>
#include <vector>

#include "analyzers/correctness/correctness.hpp"
#include "analyzers/endings/endings.hpp"
#include "analyzers/measure/bandwidth.hpp"
#include "analyzers/measure/communication.hpp"
#include "analyzers/measure/exposure.hpp"
#include "analyzers/measure/hotspots.hpp"
#include "analyzers/measure/modules.hpp"
#include "analyzers/measure/pipeline.hpp"
#include "analyzers/measure/step_statistics.hpp"
#include "analyzers/measure/throughput.hpp"
#include "analyzers/numerics/amp.hpp"
#include "analyzers/numerics/ranges.hpp"
#include "analyzers/numerics/rounding.hpp"
#include "analyzers/numerics/spikes.hpp"
#include "analyzers/replay/critical_path.hpp"
#include "analyzers/replay/forecast.hpp"

namespace ampscope {

struct MemoryUse;
struct NetworkFigures;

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
  Layout layout;
  Communication communication;
  AmpResult amp;
  std::vector<BandwidthRow> bandwidth;
  std::vector<BandwidthRow> baseline;
  std::optional<Exposure> exposure;
  std::optional<PipelineResult> pipeline;
  std::optional<Forecast> forecast;  ///< Nothing without steady steps that show their work.
  CriticalPath critical_path;
  Hotspots hotspots;
  std::optional<RunTime> run_time;
  Modules modules;
  Throughput throughput;
  Learning learning;
  std::vector<Spike> spikes;
  Rounding rounding;
  Ranges ranges;
  Correctness correctness;
  Endings endings;
  std::shared_ptr<const MemoryUse> memory;  ///< Set with the endings. It points into `run`.
  std::shared_ptr<const NetworkFigures> network;
  /// --hang-after
  std::optional<Nanoseconds> hang_after;

  /// By the job's own steps, and over all its recorded attempts.
  const std::vector<JobLoss>& job_losses() const {
    return correctness.resumes.last_start() > 0 ? correctness.resumes.losses : learning.losses;
  }

  /// Whether gradients go in buckets of whole tensors, whose size the user sets. FSDP and ZeRO 3 go by layer.
  bool has_buckets() const {
    const std::optional<Sharding> sharding = run.job.sharding;
    return sharding ? sharding >= Sharding::zero0 && sharding != Sharding::zero3
                    : !layout.size_of(GroupRole::sharded);
  }
};

}  // namespace ampscope
