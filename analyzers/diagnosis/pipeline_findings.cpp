#include <algorithm>
#include <cmath>

#include "analyzers/diagnosis/diagnoses.hpp"

namespace ampscope {
namespace {

Nanoseconds mean_of(const std::vector<StageResult>& stages, Nanoseconds StageResult::* part) {
  Nanoseconds sum = 0;
  for (const StageResult& stage : stages) sum += stage.*part;
  return sum / std::ssize(stages);
}

}  // namespace

Findings find_pipeline_losses(const Figures& figures) {
  if (!figures.pipeline || !figures.pipeline->bubble_share) return {};
  const PipelineResult& pipeline = *figures.pipeline;
  const int chunks = *pipeline.chunks;
  const Nanoseconds step = mean_of(pipeline.stages, &StageResult::step);
  const Nanoseconds work = mean_of(pipeline.stages, &StageResult::work);
  const BubbleShares bubble{*pipeline.bubble_share, *pipeline.ideal_bubble_share};
  Findings findings;

  // One chunk passes through every stage however the model is cut. The others queue at the slowest.
  const StageResult& slowest = *std::ranges::max_element(pipeline.stages, {}, &StageResult::work);
  const Nanoseconds queueing = (slowest.work - work) / chunks * (chunks - 1);
  if (queueing > 0 && queueing >= step / 10) {
    findings.push_back({.id = FindingId::unbalanced_stages,
                        .severity = severity_of(queueing, step),
                        .rank = slowest.rank,
                        .cost = queueing,
                        .details = UnbalancedStages{slowest.work, work, bubble}});
  }

  const double filling = std::min(bubble.measured, bubble.ideal);
  const Nanoseconds cost = std::llround(static_cast<double>(work) * filling / (1 - filling));
  if (cost > 0 && cost >= step / 10) {
    findings.push_back({.id = FindingId::pipeline_bubble,
                        .severity = severity_of(cost, step),
                        .cost = cost,
                        .details = PipelineBubble{*pipeline.stage_count, chunks, share(cost, step), bubble}});
  }
  return findings;
}

}  // namespace ampscope
