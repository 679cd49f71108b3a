#include "analyzers/pipeline.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "analyzers/statistics.hpp"
#include "analyzers/step_findings.hpp"
#include "analyzers/units.hpp"
#include "tracer/records/text.hpp"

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
    if (!each.measured() || !each.step || !counts(rank, static_cast<std::size_t>(*each.step))) continue;
    const std::optional<Nanoseconds> wait = run.wait_in(each);
    if (each.op != CollectiveOp::send && each.op != CollectiveOp::recv) {
      if (wait) others.push_back({each.time.start + std::max(*wait, each.hidden), each.time.end});
      continue;
    }
    (each.op == CollectiveOp::send ? sends : receives).push_back(each.time);
    if (wait) transfers.push_back({each.time.start + *wait, each.time.end});
  }
  if (sends.empty() && receives.empty()) return std::nullopt;

  StageResult stage{.rank = rank.rank};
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

std::optional<int> count_in(const Run& run, const std::string& setting) {
  const std::optional<int> count = parse_number<int>(run.config(setting).value_or(""));
  return count > 0 ? count : std::nullopt;
}

Nanoseconds mean_of(const std::vector<StageResult>& stages, Nanoseconds StageResult::* part) {
  Nanoseconds sum = 0;
  for (const StageResult& stage : stages) sum += stage.*part;
  return sum / std::ssize(stages);
}

}  // namespace

std::optional<double> StageResult::bubble_share() const {
  return bubble ? std::optional(share(*bubble, *bubble + work)) : std::nullopt;
}

std::optional<PipelineResult> analyze_pipeline(const Run& run) {
  PipelineResult result{.stage_count = count_in(run, "stages"), .chunks = count_in(run, "chunks")};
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

void add_pipeline_findings(const PipelineResult& pipeline, Findings& findings) {
  if (!pipeline.bubble_share) return;
  std::erase_if(findings, [](const Finding& each) {
    return each.id == "straggler" && (each.phase == name_of(Phase::forward) ||
                                      each.phase == name_of(Phase::backward) || each.phase == "unknown");
  });
  const int chunks = *pipeline.chunks;
  const Nanoseconds step = mean_of(pipeline.stages, &StageResult::step);
  const Nanoseconds work = mean_of(pipeline.stages, &StageResult::work);
  const std::string evidence =
      fmt::format("The stages wait for {} of the schedule. Equal stages with instant messages would for {}.",
                  percent_text(*pipeline.bubble_share), percent_text(*pipeline.ideal_bubble_share));

  // One chunk passes through every stage however the model is cut. The others queue at the slowest.
  const StageResult& slowest = *std::ranges::max_element(pipeline.stages, {}, &StageResult::work);
  const Nanoseconds queueing = (slowest.work - work) / chunks * (chunks - 1);
  if (queueing > 0 && queueing >= step / 10) {
    findings.push_back(
        {"unbalanced_stages",
         severity_of(queueing, step),
         slowest.rank,
         queueing,
         fmt::format(
             "The stage on rank {} works for {} a step, against a mean of {}, and the others wait for it.",
             slowest.rank, duration_text(slowest.work), duration_text(work)),
         "Move layers off it (the trainer's `--balance auto`), or check whether its device is throttled or "
         "shared.",
         {evidence}});
  }

  const double filling = std::min(*pipeline.bubble_share, *pipeline.ideal_bubble_share);
  const Nanoseconds cost = std::llround(static_cast<double>(work) * filling / (1 - filling));
  if (cost > 0 && cost >= step / 10) {
    findings.push_back(
        {"pipeline_bubble",
         severity_of(cost, step),
         {},
         cost,
         fmt::format("With {} and {}, filling and draining the pipeline takes {} of a step.",
                     counted(*pipeline.stage_count, "stage"), counted(chunks, "chunk"),
                     percent_text(share(cost, step))),
         "Use more chunks (the trainer's `--chunks`), as long as each is large enough to fill a device.",
         {evidence}});
  }
}

}  // namespace ampscope
