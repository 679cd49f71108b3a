// Sends and receives between ranks, and the time that a pipeline's stages stand waiting.
#pragma once

#include <optional>
#include <vector>

#include "analyzers/measure/layout.hpp"

namespace ampscope {

/// Means over a rank's steady steps.
struct StageResult {
  RankNumber rank;
  Nanoseconds step = 0;
  Nanoseconds work = 0;  ///< Forward and backward; where the trace has no phases, compute.
  std::int64_t messages = 0;
  /// With a send in flight, waiting included. Nothing if the trace does not tell sends from receives.
  std::optional<Nanoseconds> send;
  std::optional<Nanoseconds> receive;
  std::optional<Nanoseconds> transfer;  ///< The part of both in which the other rank had come too.
  /// Exposed comm, less the transfer of other collectives. Nothing unless the run is known to be a pipeline.
  std::optional<Nanoseconds> bubble;

  std::optional<double> bubble_share() const;
};

/// The ranks of one stage, and the work of the usual one among them.
struct StageWork {
  std::vector<RankNumber> ranks;
  Nanoseconds work = 0;
};

struct PipelineResult {
  std::vector<StageResult> stages;  ///< By rank.
  /// From the job's settings, or else from its messages. Nothing if those do not form a pipeline.
  std::optional<int> stage_count;
  std::optional<int> chunks;
  std::optional<double> bubble_share;        ///< Of all stages' work and bubble.
  std::optional<double> ideal_bubble_share;  ///< (stages - 1) / (turns + stages - 1)
  /// How often each rank runs forward in a step: the chunks, times the stages that it holds.
  int turns = 1;

  /// These three are there with `bubble_share`.
  std::vector<StageWork> work_by_stage;
  Nanoseconds mean_work = 0;
  /// What the mean step takes beyond its passes, if messages took no time.
  std::optional<Nanoseconds> beyond_schedule;
};

/// Nothing if no steady step has a send or a receive.
std::optional<PipelineResult> analyze_pipeline(const Run& run, const Layout& layout, QualityNotes& notes);

}  // namespace ampscope
