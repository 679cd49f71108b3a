#include "analyzers/measure/job_steps.hpp"

#include <algorithm>

#include "analyzers/process/process_trace.hpp"

namespace ampscope {
namespace {

/// Gives a rank's times on the first rank's clock.
class CommonClock {
 public:
  CommonClock(const Rank& rank, const Rank& first) : fit_(rank.clock) {
    if (fit_.uncertainty) return;
    // With no collective to link them, two ranks are taken to have begun their first common step together.
    for (const Step& step : rank.steps) {
      const Step* same = first.find_step(step.number);
      if (same == nullptr) continue;
      fit_ = {.offset = step.time.start - first.clock.aligned(same->time.start)};
      return;
    }
  }

  Interval operator()(Interval own) const { return {fit_.aligned(own.start), fit_.aligned(own.end)}; }

 private:
  ClockFit fit_;
};

Interval lifetime_of(const Rank& rank) {
  const std::optional<Nanoseconds> alive = rank.traced->last_alive;
  return {rank.span->start,
          std::max(rank.span->end, alive && kPossibleTimes.holds(*alive) ? *alive : rank.span->end)};
}

void keep_longest(TimeBy<Pause>& longest, const TimeBy<Pause>& more) {
  for (const Pause pause : kPauses) longest[pause] = std::max(longest[pause], more[pause]);
}

void add_rank(JobStep& job, const Rank& rank, std::size_t index) {
  const Step& step = rank.steps[index];
  const TimeBy<Pause> pauses = rank.pauses.in_step(index);
  job.warm_up = step.warm_up;
  job.steady = step.steady;
  job.skipped = job.skipped || step.outcome == Outcome::skipped;
  job.is_hosts_time = job.is_hosts_time || step.clock != StepClock::own;
  job.has_detail = job.has_detail || step.has_detail;
  job.replay = std::max(job.replay, step.replay_time);
  job.sampling = std::max(job.sampling, rank.usage_in(index).sampling_time.value_or(0));
  keep_longest(job.pauses, pauses);
  if (pauses.total() <= job.paused) return;
  job.paused = pauses.total();
  job.paused_rank = rank.number;
}

}  // namespace

std::size_t JobSteps::index_of(std::int64_t number) const {
  return static_cast<std::size_t>(std::ranges::lower_bound(steps, number, {}, &JobStep::number) -
                                  steps.begin());
}

JobSteps find_job_steps(const Run& run) {
  JobSteps job;
  std::vector<std::int64_t> numbers;
  for (const auto& [number, duration] : slowest_durations(run.ranks, false)) numbers.push_back(number);
  job.steps.reserve(numbers.size());
  for (const std::int64_t number : numbers) job.steps.push_back({.number = number});
  if (job.steps.empty()) return job;

  const Rank& first = *std::ranges::find_if(run.ranks, [](const Rank& rank) { return !rank.steps.empty(); });
  std::vector<std::optional<Interval>> latest(job.steps.size());
  std::optional<Interval> whole;
  for (const Rank& rank : run.ranks) {
    if (rank.steps.empty()) continue;
    const CommonClock clock(rank, first);
    for (std::size_t step = 0; step < rank.steps.size(); ++step) {
      if (rank.steps[step].cut_short) continue;
      const std::size_t index = job.index_of(rank.steps[step].number);
      const Interval time = clock(rank.steps[step].time);
      const Interval so_far = latest[index].value_or(time);
      latest[index] = {std::max(so_far.start, time.start), std::max(so_far.end, time.end)};
      add_rank(job.steps[index], rank, step);
    }
    if (rank.span) whole = spanning(whole, clock(lifetime_of(rank)));
    keep_longest(job.pauses_after, rank.pauses.after_steps);
  }

  Nanoseconds end = latest.front()->start;
  for (std::size_t index = 0; index < job.steps.size(); ++index) {
    // Steps that were not recorded are no part of the run's time.
    const bool follows = index > 0 && job.steps[index].number - 1 == job.steps[index - 1].number;
    const Nanoseconds start = follows ? end : latest[index]->start;
    end = std::max(start, latest[index]->end);
    job.steps[index].time = end - start;
  }
  // A profiler's capture begins and ends anywhere.
  if (!whole) return job;
  if (first.traced->shows.liveness && !first.begins_midway)
    job.before = std::max<Nanoseconds>(0, latest.front()->start - whole->start);
  if (first.traced->shows.liveness) job.after = std::max<Nanoseconds>(0, whole->end - end);
  return job;
}

}  // namespace ampscope
