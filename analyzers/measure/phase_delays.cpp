#include "analyzers/measure/phase_delays.hpp"

#include <algorithm>

#include "analyzers/base/statistics.hpp"

namespace ampscope {
namespace {

bool has_summarised_phases(const Rank& rank, const Step& step) {
  return step.phases.total() > 0 && !rank.split_of(static_cast<std::size_t>(&step - rank.steps.data()));
}

TimeBy<Phase> usual_phases(const Rank& rank, std::int64_t first, std::int64_t last) {
  constexpr std::ptrdiff_t kEnough = 1000;
  const std::span steps(std::ranges::lower_bound(rank.steps, first, {}, &Step::number),
                        std::ranges::upper_bound(rank.steps, last, {}, &Step::number));
  TimeBy<Phase> usual;
  for (std::size_t phase = 0; phase < kPhaseCount; ++phase) {
    std::vector<Nanoseconds> times;
    for (std::size_t index = 0; index < steps.size(); index += (steps.size() / kEnough) | 1U) {
      if (steps[index].steady && has_summarised_phases(rank, steps[index]))
        times.push_back(steps[index].phases.times[phase]);
    }
    usual.times[phase] = lower_median(std::move(times)).value_or(0);
  }
  return usual;
}

}  // namespace

PhaseDelays::PhaseDelays(const Run& run, std::int64_t first, std::int64_t last) : run_(run) {
  for (const Rank& rank : run.traced_ranks()) {
    usual_.push_back(usual_phases(rank, first, last));
    for (const auto& [purpose, sum] : rank.collective_sums)
      waits_are_in_backward_ =
          waits_are_in_backward_ &&
          (purpose.value_or(Purpose::other) == Purpose::other || purpose == Purpose::gradients);
  }
}

std::optional<PhaseDelay> PhaseDelays::in_step(std::int64_t number, Nanoseconds excess) const {
  std::vector<PhaseDelay> delays;
  for (std::size_t index = 0; index < usual_.size(); ++index) {
    const Rank& rank = run_.ranks[index];
    const Step* step = rank.find_step(number);
    if (step == nullptr || !has_summarised_phases(rank, *step) || usual_[index].total() == 0)
      return std::nullopt;
    TimeBy<Phase> more;
    std::ranges::transform(step->phases.times, usual_[index].times, more.times.begin(), std::minus());
    const Usage usage = rank.usage_in(static_cast<std::size_t>(step - rank.steps.data()));
    if (const Phase phase = more.longest(); more[phase] > excess / 2)
      delays.push_back({rank.number, phase, more[phase], false, usage.allocator_retries > 0});
  }
  const auto count_in = [&delays](Phase phase) {
    return std::ranges::count(delays, phase, &PhaseDelay::phase);
  };
  const bool is_alone = run_.world_size.value_or(1) == 1 && usual_.size() == 1;
  const bool one_is_odd = waits_are_in_backward_ && run_.world_size == std::ssize(usual_) &&
                          count_in(Phase::backward) + 1 == std::ssize(delays);
  std::erase_if(delays, [&](const PhaseDelay& each) {
    // No rank waits for another while it fetches a batch.
    const bool is_before_backward = each.phase == Phase::forward || each.phase == Phase::outside;
    return !(is_alone || each.phase == Phase::data || (one_is_odd && is_before_backward));
  });
  if (delays.empty()) return std::nullopt;
  PhaseDelay longest = std::ranges::max(delays, {}, &PhaseDelay::time);
  longest.is_on_all_ranks = delays.size() == usual_.size();
  return longest;
}

}  // namespace ampscope
