#include "analyzers/process/reduction.hpp"

#include <algorithm>
#include <utility>

#include "analyzers/process/code_costs.hpp"
#include "analyzers/process/lanes.hpp"
#include "analyzers/process/memory_history.hpp"
#include "analyzers/process/module_times.hpp"
#include "analyzers/process/outcomes.hpp"
#include "analyzers/process/pauses.hpp"
#include "analyzers/process/purposes.hpp"
#include "analyzers/process/step_times.hpp"
#include "analyzers/process/timeline.hpp"
#include "analyzers/process/unmarked_input.hpp"
#include "analyzers/process/usage.hpp"
#include "analyzers/process/work_sample.hpp"

namespace ampscope {
namespace {

/// Changes ids of the process's strings into those of the run's.
class Renamer {
 public:
  Renamer(const StringPool& own, const std::function<StringId(std::string_view)>& shared_id)
      : own_(own), shared_id_(shared_id), ids_(own.size(), kNoString) {}

  void operator()(StringId& id) {
    if (id != kNoString && ids_[id] == kNoString) ids_[id] = shared_id_(own_[id]);
    id = ids_[id];
  }

 private:
  const StringPool& own_;
  const std::function<StringId(std::string_view)>& shared_id_;
  std::vector<StringId> ids_;
};

std::vector<GradientMark> gradient_marks(const std::vector<Gradient>& gradients,
                                         const std::vector<Step>& steps) {
  std::vector<GradientMark> marks;
  std::map<StepIndex, int> later_in_step;
  for (std::size_t index = gradients.size(); index-- > 0;) {
    const Gradient& each = gradients[index];
    GradientMark mark{.time = each.time, .bytes = each.bytes, .elements = each.elements, .dtype = each.dtype};
    if (each.step != Gradient::kUnknown) {
      mark.step = each.step;
      mark.parameter = each.index;
    } else if (const auto step = step_launching(steps, each.time)) {
      mark.step = steps[step->get()].number;
      mark.place_from_last = later_in_step[*step]++;
    } else {
      continue;
    }
    marks.push_back(mark);
  }
  std::ranges::reverse(marks);
  return marks;
}

std::vector<Step> with_phases(std::vector<Step> steps, const std::vector<TimeBy<Phase>>& phases) {
  for (std::size_t index = 0; index < phases.size(); ++index) steps[index].phases = phases[index];
  return steps;
}

std::vector<Segment> timelines(const ProcessTrace& trace, const Rank& rank, const TimelineRequest& request) {
  std::vector<Segment> segments;
  for (const std::int64_t number : request.steps) {
    const Step* step = rank.find_step(number);
    if (step == nullptr || rank.lanes.empty()) continue;
    std::ranges::move(timeline_of(trace, *step, *rank.main_lane(), request.segments),
                      std::back_inserter(segments));
  }
  return segments;
}

}  // namespace

ReducedProcess reduce(Process process, Gathered gathered, const Classifier& classifier,
                      const TimelineRequest& timeline,
                      const std::function<StringId(std::string_view)>& shared_id) {
  const ProcessTrace& trace = gathered.trace;
  Renamer rename(trace.strings, shared_id);
  ReducedProcess result{
      .rank = {.config = std::move(gathered.config), .environment = std::move(gathered.environment)},
      .groups = std::move(gathered.groups),
      .totals = std::move(gathered.totals),
      .notes = std::move(gathered.notes)};
  Rank& rank = result.rank;
  QualityNotes& notes = result.notes;
  if (!kPossibleTimes.holds(process.clock_offset)) process.clock_offset = 0;
  // A forked worker exits without running the handler that would say so.
  if (process.state == ProcessState::abandoned && gathered.stop.ending.exit_code &&
      !gathered.stop.ending.signal)
    process.state = ProcessState::finished;

  StepTiling tiling = find_steps(trace, classifier, notes);
  // The hook and the header mark every wait for data that a job lets them see.
  IntervalSet& input = gathered.trace.phases[static_cast<std::size_t>(Phase::data)];
  if (input.empty() && tiling.source != StepSource::annotations) {
    input = find_unmarked_input(trace, tiling.steps);
    if (!input.empty()) notes.add("input_guessed");
  }
  std::vector<Update> updates = settle_updates(std::move(gathered.updates), trace, tiling, notes);
  for (Update& update : updates) {
    rename(update.skipped_by);
    rename(update.loss_name);
  }
  // A long run's memory peaks with its collectives, so all that is done with is let go before them.
  gathered.trace.ranges = {};
  tiling.steps = with_outcomes(std::move(tiling.steps), updates);
  std::vector<Usage> usage = usage_by_step(std::exchange(gathered.usage, {}), trace, tiling);
  if (!process.shows.times) {
    for (BandwidthSample& sample : gathered.samples) rename(sample.dtype);
    rank.logs.push_back(
        {std::move(process), std::move(updates), std::move(gathered.samples), std::move(gathered.stop)});
    rank.logs.back().timed_steps = std::move(gathered.timed_steps);
    rank.logs.back().memory = settle_memory(std::move(gathered.memory));
    rank.logs.back().network = std::move(gathered.network);
    rank.logs.back().failures = std::move(gathered.failures);
    std::ranges::stable_sort(gathered.events, {}, &LogEvent::order);
    rank.logs.back().events = std::move(gathered.events);
    return result;
  }

  PackedList<Collective> found =
      find_collectives(std::move(gathered.sightings), trace, tiling.steps, result.groups, notes);
  LaneMeasures measures = measure_lanes(trace, tiling, found, notes);
  tiling.steps = with_phases(std::move(tiling.steps), std::exchange(measures.phases, {}));
  add_summarised_phases(trace, main_lane_of(measures.lanes), tiling);
  gathered.trace.step_times = {};
  rank.code = measure_code(trace, tiling.steps, measures, shared_id);
  // On a CPU this holds an interval for each collective.
  measures.hosts_time_in = nullptr;
  rank.gradients = gradient_marks(gathered.gradients, tiling.steps);
  const LaunchedWork readiness = readiness_of(trace, main_lane_of(measures.lanes), found, rank.gradients);

  const PurposeFinder purposes(trace, tiling.steps, found, measures, result.groups);

  PackedList<Collective> collectives;
  for (std::size_t index = 0; index < found.size(); ++index) {
    Collective each = purposes.with_purpose(with_overlap(found.take(index), measures));
    each.ready = when_ready(each, readiness);
    for (StringId* id : {&each.dtype, &each.group, &each.algorithm, &each.protocol, &each.unit}) rename(*id);
    if (const Group* group = each.group == kNoString ? purposes.group_for(each) : nullptr)
      each.group = shared_id(group->name);
    if (each.group != kNoString)
      result.groups_used[each.group] = std::max(result.groups_used[each.group], each.ranks);
    collectives.push_back(each);
  }
  for (GradientMark& gradient : rank.gradients) {
    gradient.time = readiness.done_by(gradient.time);
    rename(gradient.dtype);
  }

  rank.pauses = measure_pauses(trace, tiling.steps, main_lane_of(measures.lanes));
  rank.recompiles = std::move(gathered.recompiles);
  rank.usage = std::move(usage);
  rank.memory = settle_memory(std::move(gathered.memory));
  rank.network = std::move(gathered.network);
  rank.machine = std::move(gathered.machine);
  std::ranges::stable_sort(rank.machine, {}, &MachineSample::start);
  rank.collective_sums = std::move(gathered.collective_sums);
  rank.modules = measure_module_times(trace, trace.modules, tiling.steps, measures, shared_id);
  rank.regions = measure_module_times(trace, trace.regions, tiling.steps, measures, shared_id);
  rank.work = sample_work(trace, tiling.steps, measures, collectives.size(), process.world_size.value_or(1),
                          timeline.steps, shared_id);
  if (rank.code.has_stacks)
    rank.code.collectives = collective_sites(trace.code, tiling.steps, collectives, shared_id);
  rank.module_source = trace.modules.source();
  rank.traced = std::move(process);
  rank.span = trace.span;
  rank.last_progress = gathered.last_progress;
  rank.has_gaps = !trace.uncaptured.empty() || trace.excerpt;
  rank.begins_midway = trace.excerpt.has_value();
  rank.awaits_kernels = notes.has("gpu_records_unflushed") && !gathered.window_closed &&
                        !notes.has("detail_dropped") && !notes.has("cupti_displaced") &&
                        !notes.has("gpu_buffers_exhausted");
  rank.has_phases = !std::ranges::all_of(trace.phases, &IntervalSet::empty);
  rank.step_source = tiling.source;
  rank.steps = std::move(tiling.steps);
  rank.lanes = std::move(measures.lanes);
  rank.collectives = Collectives(std::move(collectives));
  rank.updates = std::move(updates);
  rank.numerics = std::move(gathered.numerics);
  rank.open_ranges = std::move(gathered.open_ranges);
  rank.stop = std::move(gathered.stop);
  rank.timeline = timelines(trace, rank, timeline);
  return result;
}

}  // namespace ampscope
