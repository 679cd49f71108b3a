#include "analyzers/measure/own_time.hpp"

#include <algorithm>
#include <functional>

#include "analyzers/base/statistics.hpp"

namespace ampscope {

std::optional<OwnTime> own_time(const Rank& rank, std::size_t step) {
  const std::optional<Split> split = rank.split_of(step);
  if (!split || rank.steps[step].cut_short) return std::nullopt;
  const Nanoseconds paused = rank.pauses.in_step(step).total();
  const auto less_pauses = [paused](Nanoseconds time) { return std::max<Nanoseconds>(0, time - paused); };
  OwnTime own{less_pauses(split->duration() - split->exposed_comm - rank.steps[step].replay_time),
              rank.steps[step].phases, split->compute, less_pauses(split->idle), split->exposed_comm};
  own.phases[Phase::outside] = less_pauses(own.phases[Phase::outside]);
  return own;
}

std::optional<OwnTime> quantile_of_each(std::span<const OwnTime> times, double fraction) {
  if (times.empty()) return std::nullopt;
  const auto of = [&](auto figure) {
    std::vector<Nanoseconds> values(times.size());
    std::ranges::transform(times, values.begin(), figure);
    return *lower_quantile(std::move(values), fraction);
  };
  OwnTime result{
      of(&OwnTime::total), {}, of(&OwnTime::compute), of(&OwnTime::idle), of(&OwnTime::exposed_comm)};
  for (std::size_t phase = 0; phase < kPhaseCount; ++phase)
    result.phases.times[phase] = of([phase](const OwnTime& each) { return each.phases.times[phase]; });
  return result;
}

Growth growth_between(const OwnTime& usual, const OwnTime& now, const Rank& rank) {
  const Nanoseconds grown = now.total - usual.total;
  TimeBy<Phase> more;
  std::ranges::transform(now.phases.times, usual.phases.times, more.times.begin(), std::minus());
  // In a trace that marks only some phases, the rest of the step is not known to be outside them.
  if (rank.step_source != StepSource::annotations) more[Phase::outside] = 0;

  Growth growth;
  if (rank.has_phases && more[more.longest()] > grown / 3) growth.phase = more.longest();
  if (!rank.main_lane()->device) return growth;
  if (now.compute - usual.compute > grown / 2) growth.side = Cause::device;
  if (now.idle - usual.idle > grown / 2) growth.side = Cause::host;
  return growth;
}

}  // namespace ampscope
