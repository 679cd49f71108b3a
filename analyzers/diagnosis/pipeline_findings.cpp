#include <algorithm>
#include <cmath>

#include "analyzers/diagnosis/diagnoses.hpp"
#include "analyzers/model/thresholds.hpp"

namespace ampscope {
Findings find_pipeline_losses(const Figures& figures) {
  if (!figures.pipeline || !figures.pipeline->bubble_share) return {};
  const PipelineResult& pipeline = *figures.pipeline;

  const Nanoseconds step = figures.summary.split->duration.mean;
  const Nanoseconds work = pipeline.mean_work;
  const BubbleShares bubble{*pipeline.bubble_share, *pipeline.ideal_bubble_share};
  Findings findings;

  // One chunk passes through every stage however the model is cut. The others queue at the slowest.
  const StageWork& slowest = *std::ranges::max_element(pipeline.work_by_stage, {}, &StageWork::work);
  const Nanoseconds queueing = (slowest.work - work) / pipeline.turns * (pipeline.turns - 1);
  if (share(queueing, step) >= thresholds::kLargeShare) {
    // All that it has beyond the usual stage lengthens the step. Moving layers saves less, since their work
    // remains.
    std::vector<Nanoseconds> works(pipeline.work_by_stage.size());
    std::ranges::transform(pipeline.work_by_stage, works.begin(), &StageWork::work);
    const Nanoseconds excess = std::max(queueing, slowest.work - *lower_median(works));
    findings.push_back({.id = FindingId::unbalanced_stages,
                        .severity = severity_of(excess, step),
                        .rank = slowest.ranks.front(),
                        .ranks = slowest.ranks,
                        .cost = excess,
                        .details = UnbalancedStages{slowest.work, work, bubble}});
  }

  const double filling = std::min(bubble.measured, bubble.ideal);
  // However many chunks there are, a step lasts as long as its busiest stage works.
  const Nanoseconds least_bubble = *std::ranges::min(pipeline.stages, {}, &StageResult::bubble).bubble;
  const Nanoseconds cost =
      std::min<Nanoseconds>(least_bubble, std::llround(static_cast<double>(work) * filling / (1 - filling)));
  if (share(cost, step) >= thresholds::kLargeShare) {
    findings.push_back(
        {.id = FindingId::pipeline_bubble,
         .severity = severity_of(cost, step),
         .cost = cost,
         .details = PipelineBubble{*pipeline.stage_count, *pipeline.chunks, share(cost, step), bubble}});
  }
  return findings;
}

}  // namespace ampscope
