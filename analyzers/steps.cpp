#include <algorithm>
#include <cmath>

#include "analyzers/process_trace.hpp"
#include "analyzers/statistics.hpp"

namespace ampscope {
namespace {

std::vector<RoleRange> outermost(const std::vector<RoleRange>& ranges) {
  std::vector<RoleRange> kept;
  for (const RoleRange& range : ranges) {
    if (kept.empty() || range.time.end > kept.back().time.end) kept.push_back(range);
  }
  return kept;
}

std::vector<Step> steps_from_ranges(const ProcessTrace& trace, const Classifier& classifier, RangeRole role,
                                    Rank& rank) {
  std::vector<Step> steps;
  bool numbered = true;
  for (const RoleRange& range : outermost(trace.with_role(role))) {
    std::optional<std::int64_t> number = classifier.step_number_in(trace.strings[range.name]);
    if (!number && range.value && std::abs(*range.value) < 0x1p53) number = std::llround(*range.value);
    numbered = numbered && number && (steps.empty() || *number > steps.back().number);
    steps.push_back({.number = number.value_or(0), .host = range.time});
  }
  if (!numbered) {
    for (std::size_t index = 0; index < steps.size(); ++index)
      steps[index].number = static_cast<std::int64_t>(index);
    if (role != RangeRole::chosen_step) {
      rank.notes.add("steps_renumbered", std::ssize(steps),
                     "step numbers repeat or fall, so the steps are counted from 0");
      // These would now name the wrong steps.
      for (Update& update : rank.updates) update.step.reset();
    }
  }
  for (std::size_t index = 1; index < steps.size(); ++index) {
    // A jump in the numbers means that the steps between were not recorded.
    const bool follows = steps[index].number - 1 == steps[index - 1].number;
    const Nanoseconds previous_end = steps[index - 1].host.end;
    steps[index].host.start = follows ? previous_end : std::max(steps[index].host.start, previous_end);
  }
  return steps;
}

/// Of several optimizers, the one that ends a step runs least often and, among equals, last.
std::vector<RoleRange> step_ending_ranges(const std::vector<RoleRange>& ranges) {
  std::map<StringId, std::vector<RoleRange>> by_name;
  for (const RoleRange& range : outermost(ranges)) by_name[range.name].push_back(range);
  std::vector<RoleRange> chosen;
  for (auto& [name, named] : by_name) {
    if (chosen.empty() ||
        std::pair(named.size(), -named.back().time.end) < std::pair(chosen.size(), -chosen.back().time.end)) {
      chosen = std::move(named);
    }
  }
  return chosen;
}

std::vector<Step> steps_between_updates(const ProcessTrace& trace, RangeRole role, Rank& rank) {
  std::vector<Step> steps;
  for (const RoleRange& range : step_ending_ranges(trace.with_role(role))) {
    const Nanoseconds start = steps.empty() ? rank.span->start : steps.back().host.end;
    steps.push_back({.number = std::ssize(steps), .host = {start, range.time.end}});
  }
  rank.notes.add("steps_from_updates", std::ssize(steps),
                 "steps are not marked in the trace, so each ends with an optimizer's update, and step 0 "
                 "begins with the "
                 "trace. Name other ranges with --step-range");
  return steps;
}

/// When a capture window opens, the GPU may still be running the step before, unseen. The first kernel
/// then waits in the queue until that step has ended.
std::optional<Nanoseconds> end_of_unseen_work(const ProcessTrace& trace, const Step& first_seen) {
  constexpr Nanoseconds kQueued = 100'000;
  const auto first = std::ranges::lower_bound(trace.work, first_seen.host.start, {},
                                              [](const GpuWork& work) { return work.time.start; });
  const bool queued = first != trace.work.end() && first_seen.host.holds(first->launch) &&
                      first->time.start - first->launch > kQueued;
  return queued ? std::optional(first->time.start) : std::nullopt;
}

void move_boundaries_to_the_gpu(const ProcessTrace& trace, std::vector<Step>& steps) {
  // For each step: the last end of the work that it launched, and of that launched in a gap before it.
  std::vector<std::optional<Nanoseconds>> own(steps.size());
  std::vector<std::optional<Nanoseconds>> before(steps.size());
  std::vector<std::int64_t> kernels(steps.size());
  for (const GpuWork& work : trace.work) {
    const auto step =
        std::ranges::upper_bound(steps, work.launch, {}, [](const Step& each) { return each.host.end; });
    if (step == steps.end()) continue;
    const auto index = static_cast<std::size_t>(step - steps.begin());
    if (work.launch >= step->host.start && work.activity != Activity::copy) ++kernels[index];
    auto& last = (work.launch < step->host.start ? before : own)[index];
    last = std::max(last.value_or(work.time.end), work.time.end);
  }

  std::vector<Nanoseconds> lengths;
  for (std::size_t index = 0; index < steps.size(); ++index) {
    Step& step = steps[index];
    const bool tiles = index > 0 && steps[index - 1].host.end == step.host.start;
    Nanoseconds start = std::max(step.host.start, before[index].value_or(step.host.start));
    if (index > 0) start = tiles ? steps[index - 1].time.end : std::max(start, steps[index - 1].time.end);
    // Where GPU capture stopped inside a step, its last recorded work is not its last work.
    const bool captured = trace.uncaptured.length_within(step.host) <= step.host.length() / 2;
    Nanoseconds end = own[index] && captured ? *own[index] : step.host.end;
    if (!captured && index + 1 < steps.size() && steps[index + 1].host.start == step.host.end)
      end = end_of_unseen_work(trace, steps[index + 1]).value_or(end);
    step.time = {start, std::max(start, end)};
    lengths.push_back(step.host.length());
  }
  if (steps.size() > 1) {
    lengths.pop_back();
    const bool is_stub = !own.back() && steps.back().host.length() < *median(lengths) / 20;
    // The GPU's records may end early too. Even a skipped step launches more than this.
    const bool lacks_work =
        steps.size() > 2 && kernels.back() < *std::min_element(kernels.begin(), kernels.end() - 1) / 8;
    steps.back().cut_short = is_stub || lacks_work;
  }
}

}  // namespace

std::optional<int> step_launching(const std::vector<Step>& steps, Nanoseconds launch) {
  const auto step =
      std::ranges::upper_bound(steps, launch, {}, [](const Step& each) { return each.host.end; });
  if (step == steps.end() || launch < step->host.start) return std::nullopt;
  return static_cast<int>(step - steps.begin());
}

void find_steps(const ProcessTrace& trace, const Classifier& classifier, Rank& rank) {
  static constexpr std::pair<RangeRole, StepSource> kSources[] = {
      {RangeRole::chosen_step, StepSource::step_range},
      {RangeRole::annotated_step, StepSource::annotations},
      {RangeRole::profiler_step, StepSource::profiler_steps},
      // A skipped step has no optimizer range, but GradScaler always updates its scale.
      {RangeRole::scale_update, StepSource::scaler_updates},
      {RangeRole::optimizer_step, StepSource::optimizer_ranges},
      {RangeRole::optimizer, StepSource::optimizer_ranges}};
  const auto* source =
      std::ranges::find_if(kSources, [&](const auto& each) { return !trace.with_role(each.first).empty(); });
  if (classifier.has_step_range() && source != std::begin(kSources) && rank.span) {
    rank.notes.add("step_range_unmatched", 1, "processes have no range whose name matches --step-range");
  }
  if (source == std::end(kSources)) return;

  rank.step_source = source->second;
  rank.steps = source->second >= StepSource::scaler_updates
                   ? steps_between_updates(trace, source->first, rank)
                   : steps_from_ranges(trace, classifier, source->first, rank);
  move_boundaries_to_the_gpu(trace, rank.steps);
  if (rank.step_source != StepSource::profiler_steps) rank.steps.back().cut_short = false;
  rank.notes.add("last_step_cut_short", rank.steps.back().cut_short ? 1 : 0,
                 "last steps were cut short when the profiler stopped; statistics leave them out");

  for (const RoleRange& replay : trace.with_role(RangeRole::replay)) {
    if (const auto index = step_launching(rank.steps, replay.time.start)) {
      rank.steps[static_cast<std::size_t>(*index)].replay_time += replay.time.length();
    }
  }
}

}  // namespace ampscope
