#include "analyzers/process/steps.hpp"

#include <algorithm>
#include <cmath>

#include "analyzers/base/statistics.hpp"
#include "analyzers/process/gaps.hpp"
#include "analyzers/process/step_times.hpp"

namespace ampscope {
namespace {

/// In order of trust.
constexpr std::pair<RangeRole, StepSource> kSources[] = {
    {RangeRole::chosen_step, StepSource::step_range},
    {RangeRole::annotated_step, StepSource::annotations},
    {RangeRole::profiler_step, StepSource::profiler_steps},
    // A skipped step has no optimizer range, but GradScaler always updates its scale.
    {RangeRole::scale_update, StepSource::scaler_updates},
    {RangeRole::optimizer_step, StepSource::optimizer_ranges},
    {RangeRole::optimizer, StepSource::optimizer_ranges}};

std::int64_t first_number(const ProcessTrace& trace) { return trace.excerpt ? trace.excerpt->first_step : 0; }

std::vector<RoleRange> outermost(const std::vector<RoleRange>& ranges) {
  std::vector<RoleRange> kept;
  for (const RoleRange& range : ranges) {
    if (kept.empty() || range.time.end > kept.back().time.end) kept.push_back(range);
  }
  return kept;
}

StepTiling steps_from_ranges(const ProcessTrace& trace, const Classifier& classifier, RangeRole role) {
  StepTiling tiling;
  std::vector<Step>& steps = tiling.steps;
  bool numbered = true;
  for (const RoleRange& range : outermost(trace.ranges[role])) {
    std::optional<std::int64_t> number = classifier.step_number_in(trace.strings[range.name]);
    if (!number && range.value && std::abs(*range.value) < 0x1p53) number = std::llround(*range.value);
    numbered = numbered && number && (steps.empty() || *number > steps.back().number);
    steps.push_back({.number = number.value_or(0), .host = range.time});
  }
  if (!numbered || (trace.excerpt && steps.front().number != trace.excerpt->first_step)) {
    for (std::size_t index = 0; index < steps.size(); ++index)
      steps[index].number = first_number(trace) + static_cast<std::int64_t>(index);
    tiling.numbers_replaced = role != RangeRole::chosen_step;
  }
  for (std::size_t index = 1; index < steps.size(); ++index) {
    // A jump in the numbers means that the steps between were not recorded.
    const bool follows = steps[index].number - 1 == steps[index - 1].number;
    const Nanoseconds previous_end = steps[index - 1].host.end;
    steps[index].host.start = follows ? previous_end : std::max(steps[index].host.start, previous_end);
  }
  return tiling;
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

StepTiling steps_between_updates(const ProcessTrace& trace, RangeRole role) {
  std::vector<Step> steps;
  for (const RoleRange& range : step_ending_ranges(trace.ranges[role])) {
    const Nanoseconds start = steps.empty() ? trace.span->start : steps.back().host.end;
    steps.push_back({.number = first_number(trace) + std::ssize(steps), .host = {start, range.time.end}});
  }
  return {.steps = std::move(steps)};
}

/// When a capture window opens, the GPU may still be running the step before, unseen. The first kernel
/// then waits in the queue until that step has ended.
std::optional<Nanoseconds> end_of_unseen_work(const ProcessTrace& trace, const Step& first_seen) {
  constexpr Nanoseconds kQueued = 100'000;
  const auto first = std::ranges::lower_bound(trace.gpu.work, first_seen.host.start, {},
                                              [](const GpuWork& work) { return work.time.start; });
  const bool queued = first != trace.gpu.work.end() && first_seen.host.holds(first->launch) &&
                      first->time.start - first->launch > kQueued;
  return queued ? std::optional(first->time.start) : std::nullopt;
}

/// The loop's last `profiler.step()` opens a range, which closes as soon as the profiler stops.
bool ends_with_a_stub(const StepTiling& tiling) {
  std::vector<Nanoseconds> lengths;
  for (const Step& step : std::span(tiling.steps).first(tiling.steps.size() - 1))
    lengths.push_back(step.host.length());
  return tiling.source == StepSource::profiler_steps &&
         tiling.steps.back().host.length() < *median(lengths) / 20;
}

void move_boundaries_to_the_gpu(const ProcessTrace& trace, StepTiling& tiling) {
  std::vector<Step>& steps = tiling.steps;
  const bool uses_a_gpu =
      tiling.source == StepSource::annotations && (trace.names_a_gpu || !trace.gpu.work.empty());
  // For each step: the last end of the work that it launched, and of that launched in a gap before it.
  std::vector<std::optional<Nanoseconds>> own(steps.size());
  std::vector<std::optional<Nanoseconds>> before(steps.size());
  std::vector<std::int64_t> kernels(steps.size());
  for (const GpuWork& work : trace.gpu.work) {
    if (trace.loaders_streams.contains({work.device, work.stream})) continue;
    const auto step =
        std::ranges::upper_bound(steps, work.launch, {}, [](const Step& each) { return each.host.end; });
    if (step == steps.end()) continue;
    const auto index = static_cast<std::size_t>(step - steps.begin());
    if (work.launch >= step->host.start && work.activity != Activity::copy) ++kernels[index];
    auto& last = (work.launch < step->host.start ? before : own)[index];
    last = std::max(last.value_or(work.time.end), work.time.end);
  }

  for (std::size_t index = 0; index < steps.size(); ++index) {
    Step& step = steps[index];
    const bool tiles = index > 0 && steps[index - 1].host.end == step.host.start;
    Nanoseconds start = std::max(step.host.start, before[index].value_or(step.host.start));
    if (index > 0) start = tiles ? steps[index - 1].time.end : std::max(start, steps[index - 1].time.end);
    if (index == 0 && trace.excerpt) start = trace.excerpt->gpu_start.value_or(start);
    // Where GPU capture stopped inside a step, its last recorded work is not its last work.
    const bool captured = trace.uncaptured.length_within(step.host) <= step.host.length() / 2;
    Nanoseconds end = step.host.end;
    if (own[index] && captured) {
      end = *own[index];
    } else if (const auto by_events = end_by_events(trace, tiling, step, start)) {
      end = *by_events;
    } else {
      if (uses_a_gpu && (!captured || trace.gpu.work.empty())) step.clock = StepClock::host;
      if (!captured && index + 1 < steps.size() && steps[index + 1].host.start == step.host.end)
        end = end_of_unseen_work(trace, steps[index + 1]).value_or(end);
    }
    step.time = {start, std::max(start, end)};
  }
  for (Step& step : std::span(steps).subspan(count_whole_steps(tiling, kernels))) step.cut_short = true;
}

}  // namespace

std::size_t count_whole_steps(const StepTiling& tiling, std::span<const std::int64_t> kernels) {
  const std::vector<Step>& steps = tiling.steps;
  if (tiling.source == StepSource::annotations || steps.size() < 2) return steps.size();
  while (!kernels.empty() && kernels.back() == 0) kernels = kernels.first(kernels.size() - 1);
  if (kernels.empty()) return steps.size() - (ends_with_a_stub(tiling) ? 1 : 0);
  // Even a skipped step launches an eighth of the usual kernels. Less evidence will do where the records are
  // known to end early.
  const int divisor = kernels.size() < steps.size() ? 2 : 8;
  const bool ends_inside =
      kernels.size() > 2 && kernels.back() < std::ranges::min(kernels.first(kernels.size() - 1)) / divisor;
  return kernels.size() - (ends_inside ? 1 : 0);
}

std::optional<StepIndex> step_launching(const std::vector<Step>& steps, Nanoseconds launch) {
  const auto step =
      std::ranges::upper_bound(steps, launch, {}, [](const Step& each) { return each.host.end; });
  if (step == steps.end() || launch < step->host.start) return std::nullopt;
  return StepIndex(step - steps.begin());
}

bool may_end_steps(RangeRole role) {
  return std::ranges::any_of(kSources, [role](const auto& each) { return each.first == role; });
}

StepTiling tile_host_time(const ProcessTrace& trace, const Classifier& classifier) {
  for (const auto& [role, source] : kSources) {
    if (trace.ranges[role].empty()) continue;
    StepTiling tiling =
        names_steps(role) ? steps_from_ranges(trace, classifier, role) : steps_between_updates(trace, role);
    tiling.source = source;
    Nanoseconds& start = tiling.steps.front().host.start;
    if (trace.excerpt) start = std::min(trace.excerpt->host_start, tiling.steps.front().host.end);
    return tiling;
  }
  return {};
}

StepTiling find_steps(const ProcessTrace& trace, const Classifier& classifier, QualityNotes& notes) {
  StepTiling tiling = tile_host_time(trace, classifier);
  std::vector<Step>& steps = tiling.steps;
  if (classifier.has_step_range() && tiling.source != StepSource::step_range && trace.span)
    notes.add("step_range_unmatched");
  if (steps.empty()) return tiling;
  if (tiling.numbers_replaced) notes.add("steps_renumbered", std::ssize(steps));
  if (tiling.source >= StepSource::scaler_updates) notes.add("steps_from_updates", std::ssize(steps));

  for (Step& step : steps) step.has_detail = !is_summarised(step.host, trace.summarised);
  move_boundaries_to_the_gpu(trace, tiling);
  even_out_host_times(trace, steps);
  // The events of the last few steps may not have been read yet, and statistics leave those steps out.
  if (!is_mostly_on_own_clock(steps))
    notes.add("host_times_only", std::ssize(steps) - std::ranges::count(steps, StepClock::own, &Step::clock));
  notes.add("last_step_cut_short", std::ranges::count(steps, true, &Step::cut_short));

  for (const RoleRange& replay : trace.ranges[RangeRole::replay]) {
    if (const auto step = step_launching(steps, replay.time.start))
      steps[step->get()].replay_time += replay.time.length();
  }
  return tiling;
}

}  // namespace ampscope
