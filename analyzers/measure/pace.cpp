#include "analyzers/measure/pace.hpp"

#include <algorithm>

#include "analyzers/base/statistics.hpp"
#include "analyzers/measure/pace_changes.hpp"
#include "analyzers/measure/phase_delays.hpp"
#include "analyzers/model/thresholds.hpp"

namespace ampscope {
namespace {

/// The median of the times that no stall has lengthened.
Nanoseconds usual_of(std::vector<Nanoseconds> times) {
  const Nanoseconds longest = scaled_by(lower_quantile(times, 1 - thresholds::kMostSteps).value_or(0), 1.5);
  std::erase_if(times, [longest](Nanoseconds time) { return time > longest; });
  return median(std::move(times)).value_or(0);
}

/// The indices of a rank's steps with numbers from `first` to `last`.
std::pair<std::size_t, std::size_t> steps_between(const Rank& rank, std::int64_t first, std::int64_t last) {
  return {std::ranges::lower_bound(rank.steps, first, {}, &Step::number) - rank.steps.begin(),
          std::ranges::upper_bound(rank.steps, last, {}, &Step::number) - rank.steps.begin()};
}

}  // namespace

Pace::Pace(const Run& run, const JobSteps& job)
    : run_(run), job_(job), batch_cost_(run), loads_(job.steps.size()) {
  weigh_batches();
  find_stretches();
  find_delays();
  find_delays_by_phases();
  for (Stretch& stretch : stretches_) settle(stretch);
}

Nanoseconds Pace::noticeable(Nanoseconds pace) const {
  const bool on_gpu = run_.job.on_gpu;
  return std::max(scaled_by(pace, thresholds::kSlowStep.on(on_gpu)), thresholds::kLeastDelay.on(on_gpu));
}

void Pace::weigh_batches() {
  std::vector<int> ranks(loads_.size());
  std::vector<double> sums(loads_.size());
  std::vector<Nanoseconds> most(loads_.size());
  for (const Rank& rank : run_.ranks) {
    for (std::size_t step = 0; step < rank.steps.size(); ++step) {
      if (rank.steps[step].cut_short) continue;
      const std::size_t index = job_.index_of(rank.steps[step].number);
      const Nanoseconds extra = batch_cost_.extra(rank, step);
      sums[index] += static_cast<double>(extra);
      if (++ranks[index] > 1 && extra <= most[index]) continue;
      most[index] = extra;
      loads_[index].fullest_rank = rank.number;
    }
  }
  for (std::size_t index = 0; index < loads_.size(); ++index) {
    loads_[index].extra_work = std::llround(share(sums[index], ranks[index]));
    loads_[index].uneven = most[index] - loads_[index].extra_work;
  }
}

Nanoseconds Pace::net_time(std::size_t step) const {
  const JobStep& each = job_.steps[step];
  return std::max<Nanoseconds>(
      0, each.time - each.paused - each.replay - loads_[step].extra_work - loads_[step].uneven);
}

/// Skipped steps lack the optimizer's time, so they tell the pace only if there are no others.
std::vector<std::size_t> Pace::telling_steps(std::size_t begin, std::size_t end) const {
  std::vector<std::size_t> steps;
  for (std::size_t step = begin; step < end; ++step) {
    if (job_.steps[step].steady) steps.push_back(step);
  }
  const auto is_skipped = [this](std::size_t step) { return job_.steps[step].skipped; };
  if (!std::ranges::all_of(steps, is_skipped)) std::erase_if(steps, is_skipped);
  return steps;
}

void Pace::find_stretches() {
  const double factor = thresholds::kPaceChange.on(run_.job.on_gpu);
  const std::vector<std::size_t> steps = telling_steps(0, job_.steps.size());
  std::vector<Nanoseconds> times(steps.size());
  std::ranges::transform(steps, times.begin(), [this](std::size_t step) { return net_time(step); });
  std::vector<std::size_t> ends = find_pace_changes(times, factor);
  ends.push_back(times.size());

  std::size_t fastest = 0;
  for (std::size_t index = 0; index < ends.size(); ++index) {
    const std::size_t first = index > 0 ? ends[index - 1] : 0;
    const auto own = std::span(times).subspan(first, ends[index] - first);
    Stretch& stretch = stretches_.emplace_back(
        Stretch{.begin = index > 0 ? steps[first] : 0,
                .end = ends[index] < steps.size() ? steps[ends[index]] : job_.steps.size(),
                .pace = usual_of({own.begin(), own.end()}),
                .judged_by = index});
    const Nanoseconds best = stretches_[fastest].pace;
    if (stretch.pace >= scaled_by(best, factor) && stretch.pace - best > noticeable(best))
      stretch.slower_than = fastest;
    if (stretch.pace < best) fastest = index;
  }
  // A slow start, as with a cold cache of data, is no slowdown. Its steps are stalls of the pace that
  // follows.
  if (stretches_.size() > 1 && !stretches_[1].slower_than && 5 * (ends[1] - ends[0]) >= times.size())
    stretches_[0].judged_by = 1;
}

std::vector<OwnTime> Pace::own_times(const Rank& rank, const Stretch& stretch) const {
  std::vector<OwnTime> times;
  const auto [begin, end] =
      steps_between(rank, job_.steps[stretch.begin].number, job_.steps[stretch.end - 1].number);
  std::vector<std::size_t> steps;
  for (std::size_t step = begin; step < end; ++step) {
    if (rank.steps[step].is_steady_detail()) steps.push_back(step);
  }
  // An odd stride does not fall in with ranks that stall in turn.
  constexpr std::size_t kEnough = 10'000;
  for (std::size_t index = 0; index < steps.size(); index += (steps.size() / kEnough) | 1U) {
    const std::size_t step = steps[index];
    std::optional<OwnTime> own = own_time(rank, step);
    if (!own) continue;
    own->total -= batch_cost_.extra(rank, step);
    times.push_back(*own);
  }
  return times;
}

void Pace::for_each_delay(const DelayVisitor& visit) const {
  for (const Rank& rank : run_.traced_ranks()) {
    for (const Stretch& stretch : stretches_) {
      const auto usual =
          quantile_of_each(own_times(rank, stretches_[stretch.judged_by]), 1 - thresholds::kMostSteps);
      const auto [begin, end] =
          steps_between(rank, job_.steps[stretch.begin].number, job_.steps[stretch.end - 1].number);
      for (std::size_t step = begin; usual && step < end; ++step) {
        const std::optional<OwnTime> own = own_time(rank, step);
        if (!own || rank.steps[step].warm_up) continue;
        visit(rank, step, job_.index_of(rank.steps[step].number),
              own->total - batch_cost_.extra(rank, step) - usual->total, *usual);
      }
    }
  }
}

void Pace::find_delays() {
  for_each_delay([this](const Rank& rank, std::size_t own_step, std::size_t job_step, Nanoseconds delay,
                        const OwnTime& usual) {
    StepLoad& load = loads_[job_step];
    load.least_delay = std::min(load.least_delay.value_or(delay), delay);
    load.longest_usual = std::max(load.longest_usual, usual.total);
    if (delay <= load.delay) return;
    load.delay = delay;
    load.delayed_rank = rank.number;
    load.growth = growth_between(usual, *own_time(rank, own_step), rank);
    load.retried_allocation = rank.usage_in(own_step).allocator_retries > 0;
  });
}

void Pace::find_delays_by_phases() {
  for (const Stretch& stretch : stretches_) {
    const Stretch& judge = stretches_[stretch.judged_by];
    std::optional<PhaseDelays> delays;
    for (std::size_t step = stretch.begin; step < stretch.end; ++step) {
      StepLoad& load = loads_[step];
      const Nanoseconds excess = net_time(step) - judge.pace;
      if (load.least_delay || job_.steps[step].warm_up || excess <= noticeable(judge.pace)) continue;
      if (!delays) delays.emplace(run_, job_.steps[judge.begin].number, job_.steps[judge.end - 1].number);
      const std::optional<PhaseDelay> found = delays->in_step(job_.steps[step].number, excess);
      if (!found) continue;
      load.delay = found->time;
      load.least_delay = found->is_on_all_ranks ? found->time : 0;
      load.delayed_rank = found->rank;
      load.growth.phase = found->phase;
      load.retried_allocation = found->retried_allocation;
      load.is_from_phases = true;
    }
  }
}

/// Where another rank stalls in each step, no step shows the pace, and it is what the stalls leave.
void Pace::settle(Stretch& stretch) const {
  const Stretch& judge = stretches_[stretch.judged_by];
  const Nanoseconds limit = noticeable(judge.pace);
  std::vector<Nanoseconds> calm;
  std::vector<Nanoseconds> all;
  for (const std::size_t step : telling_steps(judge.begin, judge.end)) {
    const StepLoad& load = loads_[step];
    // A rank that usually waits for a slower one can lose that much time and hold nobody up.
    const Nanoseconds lone_delay =
        std::min(load.delay - std::max<Nanoseconds>(0, load.least_delay.value_or(0)),
                 net_time(step) - load.longest_usual);
    all.push_back(std::max<Nanoseconds>(0, net_time(step) - (lone_delay > limit ? lone_delay : 0)));
    if (lone_delay <= limit && job_.steps[step].paused <= limit) calm.push_back(all.back());
  }
  // A pause may have fallen where its rank had time to spare, so steps without one are the better guide.
  std::vector<Nanoseconds>& times = 4 * calm.size() >= all.size() ? calm : all;
  stretch.pace = usual_of(times);
  for (Nanoseconds& time : times) time = std::abs(time - stretch.pace);
  stretch.noise = std::min(limit, 2 * lower_median(times).value_or(0));
}

}  // namespace ampscope
