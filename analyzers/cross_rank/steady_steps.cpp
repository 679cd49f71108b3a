#include "analyzers/cross_rank/steady_steps.hpp"

#include <algorithm>

#include "analyzers/base/statistics.hpp"
#include "analyzers/model/thresholds.hpp"
#include "analyzers/process/steps.hpp"

namespace ampscope {
namespace {

struct OnAnyRank {
  Nanoseconds duration = 0;
  Nanoseconds paused = 0;
  bool sampled = false;
  bool recompiles = false;
};

using StepsByNumber = std::map<std::int64_t, OnAnyRank>;

/// Turning CUPTI on or off takes time, which is no fault of the job's. A short window has no step to spare.
bool is_at_edge_of_window(const std::vector<Step>& steps, std::size_t index) {
  constexpr std::size_t kLongEnough = 5;
  if (index == 0 || steps[index].has_detail == steps[index - 1].has_detail) return false;
  if (!steps[index].has_detail) return index >= kLongEnough && steps[index - kLongEnough].has_detail;
  return index + kLongEnough <= steps.size() && steps[index + kLongEnough - 1].has_detail;
}

StepsByNumber steps_of(const std::vector<Rank>& ranks) {
  StepsByNumber steps;
  for (const Rank& rank : ranks) {
    const bool can_spare_host_times = is_mostly_on_own_clock(rank.steps);
    for (std::size_t index = 0; index < rank.steps.size(); ++index) {
      const Step& step = rank.steps[index];
      if (step.cut_short) continue;
      OnAnyRank& any = steps[step.number];
      const TimeBy<Pause> pauses = rank.pauses.in_step(index);
      any.duration = std::max(any.duration, step.time.length());
      // Compiling and allocating are what warm-up consists of.
      any.paused =
          std::max(any.paused, pauses.total() - pauses[Pause::compilation] - pauses[Pause::allocator]);
      any.sampled = any.sampled || rank.usage_in(index).sampled || is_at_edge_of_window(rank.steps, index) ||
                    (can_spare_host_times && step.clock != StepClock::own);
      any.recompiles =
          any.recompiles ||
          (step.number > 0 && std::ranges::binary_search(rank.recompiles, step.number, {}, &Recompile::step));
    }
  }
  return steps;
}

std::int64_t first_after_warm_up(const StepsByNumber& steps, bool begins_midway, bool is_logged) {
  constexpr std::int64_t kMostWarmUp = 10;
  std::vector<Nanoseconds> durations;
  durations.reserve(steps.size());
  for (const auto& [number, step] : steps) durations.push_back(step.duration);
  const auto typical = static_cast<double>(*median(durations));

  const bool keeps_recompiling = std::ranges::count_if(steps, [](const auto& each) {
                                   return each.second.recompiles;
                                 }) >= thresholds::kRepeatedRecompiles;
  auto first = steps.begin();
  for (std::int64_t left = std::min(kMostWarmUp, std::ssize(steps) / 2); left > 0; --left, ++first) {
    const auto& [number, step] = *first;
    const Nanoseconds own = step.duration - step.paused;
    const bool settles = is_logged && std::all_of(std::next(first), steps.end(), [own](const auto& later) {
                           return later.second.duration - later.second.paused < own;
                         });
    const double factor = settles ? thresholds::kSettlingFactor : thresholds::kWarmUpFactor;
    if (number != 0 && static_cast<double>(own) <= factor * typical) break;
    if (keeps_recompiling && step.recompiles) break;
    if (begins_midway && number >= kMostWarmUp) break;
  }
  return first->first;
}

}  // namespace

std::vector<Rank> with_steady_steps(std::vector<Rank> ranks) {
  const StepsByNumber steps = steps_of(ranks);
  if (steps.empty()) return ranks;
  const std::int64_t first = first_after_warm_up(steps, std::ranges::any_of(ranks, &Rank::begins_midway),
                                                 ranks.front().step_source == StepSource::log);
  // A very short run has nothing but its sampled steps to show.
  const bool can_spare_sampled = std::count_if(steps.find(first), steps.end(),
                                               [](const auto& each) { return !each.second.sampled; }) >= 2;
  for (Rank& rank : ranks) {
    for (Step& step : rank.steps) {
      step.warm_up = step.number < first;
      step.steady = !step.cut_short && !step.warm_up && !(can_spare_sampled && steps.at(step.number).sampled);
    }
  }
  return ranks;
}

}  // namespace ampscope
