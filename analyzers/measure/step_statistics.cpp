#include "analyzers/measure/step_statistics.hpp"

#include <functional>
#include <set>

namespace ampscope {
namespace {

void add_steady_splits(const Rank& rank, const Lane& lane, std::vector<const Split*>& splits) {
  for (std::size_t index = 0; index < rank.steps.size(); ++index) {
    if (rank.steps[index].steady && lane.steps[index]) splits.push_back(&*lane.steps[index]);
  }
}

std::optional<SplitStatistics> statistics_of(const std::vector<const Split*>& splits) {
  if (splits.empty()) return std::nullopt;
  const auto over = [&splits](auto part) {
    std::vector<Nanoseconds> values;
    values.reserve(splits.size());
    for (const Split* split : splits) values.push_back(std::invoke(part, *split));
    return *distribution(std::move(values));
  };
  return SplitStatistics{std::ssize(splits),         over(&Split::duration),     over(&Split::compute),
                         over(&Split::exposed_comm), over(&Split::exposed_copy), over(&Split::idle),
                         over(&Split::overlapped)};
}

}  // namespace

std::optional<SplitStatistics> split_statistics(const Rank& rank, const Lane& lane) {
  std::vector<const Split*> splits;
  add_steady_splits(rank, lane, splits);
  return statistics_of(splits);
}

std::optional<Distribution> idle_time(const Rank& rank, const Lane& lane, IdleCause cause) {
  std::vector<Nanoseconds> times;
  for (std::size_t step = 0; step < lane.idle.size(); ++step) {
    if (rank.steps[step].steady && lane.steps[step]) times.push_back(lane.idle[step][cause]);
  }
  return distribution(std::move(times));
}

StepSummary summarize_steps(const Run& run) {
  StepSummary summary;
  std::vector<const Split*> splits;
  std::set<std::int64_t> skipped;
  std::set<std::int64_t> warm_up;
  bool outcomes_known = true;
  for (const Rank& rank : run.ranks) {
    if (summary.source == StepSource::none) summary.source = rank.step_source;
    if (const Lane* lane = rank.main_lane()) add_steady_splits(rank, *lane, splits);
    for (const Step& step : rank.steps) {
      if (step.warm_up && !step.cut_short) warm_up.insert(step.number);
      if (step.steady && step.outcome == Outcome::skipped) skipped.insert(step.number);
      if (step.steady && step.outcome == Outcome::unknown) outcomes_known = false;
    }
  }
  summary.split = statistics_of(splits);
  summary.windows = find_windows(run);

  const auto steady = slowest_durations(run.ranks, true);
  summary.steps = std::ssize(slowest_durations(run.ranks, false));
  summary.warm_up = std::ssize(warm_up);
  summary.sampled = summary.steps - summary.warm_up - std::ssize(steady);
  std::vector<Nanoseconds> durations;
  durations.reserve(steady.size());
  for (const auto& [number, duration] : steady) durations.push_back(duration);
  summary.duration = distribution(durations);
  if (!summary.duration) return summary;

  const Nanoseconds typical = summary.duration->p50;
  const auto has_detail = [&summary](const auto& each) { return summary.windows.hold(each.first); };
  summary.typical_step = std::ranges::min_element(steady, {}, [=](const auto& each) {
                           return std::pair(!has_detail(each), std::abs(each.second - typical));
                         })->first;
  summary.worst_step = std::ranges::max_element(steady, {}, [=](const auto& each) {
                         return std::pair(has_detail(each), each.second);
                       })->first;

  const std::optional<double> samples = run.job.samples_per_step;
  if (samples && outcomes_known) {
    // The slowest rank changes from step to step, so the sum of the slowest would be too long.
    double seconds = 0;
    for (const Rank& rank : run.ranks) {
      Nanoseconds own = 0;
      for (const Step& step : rank.steps) own += step.steady ? step.time.length() : 0;
      seconds = std::max(seconds, static_cast<double>(own) / 1e9);
    }
    if (seconds > 0)
      summary.useful_samples_per_second =
          *samples * static_cast<double>(steady.size() - skipped.size()) / seconds;
  }
  return summary;
}

}  // namespace ampscope
