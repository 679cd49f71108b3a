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
  bool knows_directions = true;
  for (const Collective& each : rank.collectives) {
    if (!each.measured() || !each.step || !counts(rank, each.step->get())) continue;
    const std::optional<Nanoseconds> wait = run.wait_in(each);
    if (!is_point_to_point(each.op)) {
      if (wait) others.push_back({each.time.start + std::max(*wait, each.hidden), each.time.end});
      continue;
    }
    knows_directions = knows_directions && each.op != CollectiveOp::sendrecv;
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
  stage.messages = std::llround(share(sends.size() + receives.size(), steps));
  if (knows_directions) {
    stage.send = in_a_step(sends);
    stage.receive = in_a_step(receives);
  }
  if (transfers.size() == sends.size() + receives.size()) stage.transfer = in_a_step(transfers);
  if (is_pipeline) stage.bubble = std::max<Nanoseconds>(0, exposed / steps - in_a_step(others));
  return stage;
}

std::vector<StageWork> work_by_stage(const Run& run, const Layout& layout,
                                     const std::vector<StageResult>& ranks) {
  std::vector<StageWork> stages;
  for (const std::vector<RankIndex>& peers : layout.peers) {
    StageWork stage;
    std::vector<Nanoseconds> works;
    for (const RankIndex peer : peers) {
      const auto found = std::ranges::lower_bound(ranks, run[peer].number, {}, &StageResult::rank);
      if (found == ranks.end() || found->rank != run[peer].number) continue;
      stage.ranks.push_back(found->rank);
      works.push_back(found->work);
    }
    if (works.empty()) continue;
    // The lower median, since one late rank among its peers is a straggler and not a heavy stage.
    std::ranges::sort(works);
    stage.work = works[(works.size() - 1) / 2];
    stages.push_back(std::move(stage));
  }
  return stages;
}

void add_bubble(const Run& run, const Layout& layout, PipelineResult& result) {
  Nanoseconds bubble = 0;
  Nanoseconds work = 0;
  Nanoseconds step = 0;
  for (const StageResult& stage : result.stages) {
    bubble += *stage.bubble;
    work += stage.work;
    step += stage.step;
  }
  result.bubble_share = share(bubble, bubble + work);
  result.work_by_stage = work_by_stage(run, layout, result.stages);
  for (const StageWork& stage : result.work_by_stage) result.mean_work += stage.work;
  result.mean_work /= std::ssize(result.work_by_stage);
  // One turn passes through every stage, and the others queue at the slowest.
  const Nanoseconds slowest = std::ranges::max(result.work_by_stage, {}, &StageWork::work).work;
  const Nanoseconds schedule =
      result.mean_work / result.turns * *result.stage_count + slowest / result.turns * (result.turns - 1);
  result.beyond_schedule = step / std::ssize(result.stages) - schedule;
}

}  // namespace

std::optional<double> StageResult::bubble_share() const {
  return bubble ? std::optional(share(*bubble, *bubble + work)) : std::nullopt;
}

std::optional<PipelineResult> analyze_pipeline(const Run& run, const Layout& layout, QualityNotes& notes) {
  PipelineResult result{.stage_count = run.job.stages ? run.job.stages : layout.size_of(GroupRole::pipeline),
                        .chunks = run.job.chunks};
  const bool is_pipeline = result.stage_count > 1;
  for (const Rank& rank : run.ranks) {
    if (const auto stage = measure_stage(run, rank, is_pipeline)) result.stages.push_back(*stage);
  }
  if (result.stages.empty()) return std::nullopt;
  if (!is_pipeline) return result;

  // With a stage missing, the others' bubble is not the pipeline's.
  const bool has_all_stages =
      std::ssize(result.stages) >= *result.stage_count && std::ssize(layout.peers) >= *result.stage_count;
  if (!run.job.stages || !run.job.chunks) notes.add("pipeline_inferred");
  if (!result.chunks && has_all_stages) {
    // A stage at an end has two messages for each chunk: its activations and their gradients.
    result.chunks =
        std::max<int>(1, std::ranges::min(result.stages, {}, &StageResult::messages).messages / 2);
  }
  if (!result.chunks) return result;
  const std::int64_t stages_a_rank = std::max(1, run.job.virtual_stages.value_or(1) / *result.stage_count);
  result.turns = static_cast<int>(std::min<std::int64_t>(*result.chunks * stages_a_rank, 1 << 30));
  const std::int64_t fill = *result.stage_count - 1;
  result.ideal_bubble_share = share(fill, result.turns + fill);
  if (has_all_stages) add_bubble(run, layout, result);
  return result;
}

}  // namespace ampscope
