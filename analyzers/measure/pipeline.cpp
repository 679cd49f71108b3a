#include "analyzers/measure/pipeline.hpp"

#include <algorithm>
#include <cmath>

#include "analyzers/base/statistics.hpp"

namespace ampscope {
namespace {

bool counts(const Rank& rank, std::size_t step) { return rank.steps[step].steady && rank.split_of(step); }

Nanoseconds work_in(const Step& step, const Split& split) {
  const bool marked = step.phases[Phase::forward] > 0 && step.phases[Phase::backward] > 0;
  return marked ? step.phases[Phase::forward] + step.phases[Phase::backward] : split.compute;
}

std::optional<StageResult> measure_stage(const Run& run, const Rank& rank, bool is_pipeline) {
  std::vector<Interval> sends;
  std::vector<Interval> receives;
  std::vector<Interval> transfers;
  std::vector<Interval> others;
  for (const Collective& each : rank.collectives) {
    if (!each.measured() || !each.step || !counts(rank, each.step->get())) continue;
    const std::optional<Nanoseconds> wait = run.wait_in(each);
    if (each.op != CollectiveOp::send && each.op != CollectiveOp::recv) {
      if (wait) others.push_back({each.time.start + std::max(*wait, each.hidden), each.time.end});
      continue;
    }
    (each.op == CollectiveOp::send ? sends : receives).push_back(each.time);
    if (wait) transfers.push_back({each.time.start + *wait, each.time.end});
  }
  if (sends.empty() && receives.empty()) return std::nullopt;

  StageResult stage{.rank = rank.number};
  Nanoseconds exposed = 0;
  std::int64_t steps = 0;
  for (std::size_t index = 0; index < rank.steps.size(); ++index) {
    if (!counts(rank, index)) continue;
    const Split split = *rank.split_of(index);
    ++steps;
    stage.step += rank.steps[index].time.length();
    stage.work += work_in(rank.steps[index], split);
    exposed += split.exposed_comm;
  }
  const auto in_a_step = [steps](const std::vector<Interval>& times) {
    return IntervalSet(times).length() / steps;
  };
  stage.step /= steps;
  stage.work /= steps;
  stage.send = in_a_step(sends);
  stage.receive = in_a_step(receives);
  if (transfers.size() == sends.size() + receives.size()) stage.transfer = in_a_step(transfers);
  if (is_pipeline) stage.bubble = std::max<Nanoseconds>(0, exposed / steps - in_a_step(others));
  return stage;
}

}  // namespace

std::optional<double> StageResult::bubble_share() const {
  return bubble ? std::optional(share(*bubble, *bubble + work)) : std::nullopt;
}

std::optional<PipelineResult> analyze_pipeline(const Run& run) {
  PipelineResult result{.stage_count = run.job.stages, .chunks = run.job.chunks};
  const bool is_pipeline = result.stage_count > 1 && result.chunks;
  Nanoseconds bubble = 0;
  Nanoseconds work = 0;
  for (const Rank& rank : run.ranks) {
    const std::optional<StageResult> stage = measure_stage(run, rank, is_pipeline);
    if (!stage) continue;
    result.stages.push_back(*stage);
    bubble += stage->bubble.value_or(0);
    work += stage->work;
  }
  if (result.stages.empty()) return std::nullopt;
  if (is_pipeline) {
    const std::int64_t fill = *result.stage_count - 1;
    result.ideal_bubble_share = share(fill, *result.chunks + fill);
    // With a stage missing, the others' bubble is not the pipeline's.
    if (std::ssize(result.stages) >= *result.stage_count) result.bubble_share = share(bubble, bubble + work);
  }
  return result;
}

}  // namespace ampscope
