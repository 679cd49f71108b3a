// Sends and receives between ranks, and the time that a pipeline's stages stand waiting.
#pragma once

#include <optional>
#include <vector>

#include "analyzers/model/run.hpp"

namespace ampscope {

/// Means over a rank's steady steps.
struct StageResult {
  RankNumber rank;
  Nanoseconds step = 0;
  Nanoseconds work = 0;  ///< Forward and backward; where the trace has no phases, compute.
  Nanoseconds send = 0;  ///< With a send in flight, waiting included.
  Nanoseconds receive = 0;
  std::optional<Nanoseconds> transfer;  ///< The part of both in which the other rank had come too.
  /// Exposed comm, less the transfer of other collectives. Nothing unless the run is known to be a pipeline.
  std::optional<Nanoseconds> bubble;

  std::optional<double> bubble_share() const;
};

struct PipelineResult {
  std::vector<StageResult> stages;  ///< By rank.
  /// From the settings `stages` and `chunks`. Sends alone do not make a pipeline.
  std::optional<int> stage_count;
  std::optional<int> chunks;
  std::optional<double> bubble_share;        ///< Of all stages' work and bubble.
  std::optional<double> ideal_bubble_share;  ///< (stages - 1) / (chunks + stages - 1)
};

/// Nothing if no steady step has a send or a receive.
std::optional<PipelineResult> analyze_pipeline(const Run& run);

}  // namespace ampscope
