#include "analyzers/process/step_times.hpp"

#include <algorithm>
#include <span>

#include "analyzers/base/statistics.hpp"

namespace ampscope {
namespace {

/// A step that was joined from several of the job's has a record for each.
auto times_of(const ProcessTrace& trace, const Step& step) {
  return std::ranges::equal_range(trace.step_times, step.number, {}, &StepTimes::step);
}

bool are_named_by_marks(const StepTiling& tiling) {
  return tiling.source == StepSource::annotations && !tiling.numbers_replaced;
}

void even_out(std::span<Step> steps) {
  std::vector<Nanoseconds> times(steps.size());
  std::ranges::transform(steps, times.begin(), [](const Step& each) { return each.time.length(); });
  const Interval whole{steps.front().time.start, steps.back().time.end};
  const double mean = share(whole.length(), steps.size());
  if (mean <= 1.25 * static_cast<double>(*median(std::move(times)))) return;
  const auto boundary = [&](std::size_t index) {
    return whole.start + scaled_by(whole.length(), share(index, steps.size()));
  };
  for (std::size_t index = 0; index < steps.size(); ++index) {
    steps[index].time = {boundary(index), index + 1 < steps.size() ? boundary(index + 1) : whole.end};
    steps[index].clock = StepClock::mean;
  }
}

}  // namespace

std::optional<Nanoseconds> end_by_events(const ProcessTrace& trace, const StepTiling& tiling,
                                         const Step& step, Nanoseconds start) {
  if (!are_named_by_marks(tiling)) return std::nullopt;
  std::optional<Nanoseconds> end;
  Nanoseconds seen = kPossibleTimes.end;
  for (const StepTimes& times : times_of(trace, step)) {
    if (!times.duration) continue;
    end = std::min(end.value_or(start) + *times.duration, kPossibleTimes.end);
    seen = times.seen.value_or(kPossibleTimes.end);
  }
  return end ? std::optional(std::max(step.host.end, std::min(*end, seen))) : std::nullopt;
}

void even_out_host_times(const ProcessTrace& trace, std::vector<Step>& steps) {
  // A launch queue holds about a thousand kernels, so a host is ahead by a small part of this many steps.
  constexpr std::size_t kBlock = 200;
  const auto is_plain = [&](std::size_t index) {
    const Step& step = steps[index];
    // The first step holds the warm-up, and a pause has a time of its own.
    return step.clock == StepClock::host && index > 0 && steps[index - 1].time.end == step.time.start &&
           trace.paused.length_within(step.host) <= step.host.length() / 2;
  };
  for (std::size_t first = 0, end = 0; first < steps.size(); first = std::max(end, first + 1)) {
    for (end = first; end < steps.size() && is_plain(end) && end - first < 2 * kBlock;) ++end;
    if (end - first == 2 * kBlock) end = first + kBlock;
    if (end > first) even_out(std::span(steps).subspan(first, end - first));
  }
}

void add_summarised_phases(const ProcessTrace& trace, const Lane* lane, StepTiling& tiling) {
  if (!are_named_by_marks(tiling)) return;
  for (std::size_t index = 0; index < tiling.steps.size(); ++index) {
    Step& step = tiling.steps[index];
    if (lane != nullptr && lane->steps[index]) continue;
    step.phases = {};
    // A host's phases show only how long its launches took.
    if (step.clock != StepClock::own) continue;
    for (const StepTimes& times : times_of(trace, step)) {
      step.phases[Phase::data] += times.data.value_or(0);
      step.phases[Phase::forward] += times.forward.value_or(0);
      step.phases[Phase::backward] += times.backward.value_or(0);
      step.phases[Phase::optimizer] += times.optimizer.value_or(0);
    }
    if (const Nanoseconds marked = step.phases.total(); marked > 0)
      step.phases[Phase::outside] = std::max<Nanoseconds>(0, step.time.length() - marked);
  }
}

}  // namespace ampscope
