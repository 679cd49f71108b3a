#include "analyzers/measure/run_time.hpp"

#include <algorithm>
#include <set>

#include "analyzers/measure/pace.hpp"

namespace ampscope {
namespace {

/// The pauses that cost a job time. Rollouts are part of its work.
constexpr std::array kInterruptions{Pause::checkpoint, Pause::evaluation, Pause::compilation,
                                    Pause::garbage_collection, Pause::allocator};

/// Each interruption is the cause of the same name.
Cause cause_of(Pause pause) { return from_name<Cause>(name_of(pause)).value_or(Cause::unknown); }

/// Time that is handed out, so that the parts add up whatever is asked for.
struct Budget {
  Nanoseconds left = 0;

  Nanoseconds take(Nanoseconds wanted) {
    const Nanoseconds taken = std::max<Nanoseconds>(0, std::min(wanted, left));
    left -= taken;
    return taken;
  }
};

/// A step's excess that no mark explains.
struct Stall {
  Nanoseconds time = 0;
  Cause cause = Cause::unknown;
  std::optional<RankNumber> rank;
  Growth growth;
};

Stall stall_of(Nanoseconds time, const StepLoad& load) {
  if (!load.least_delay) return {time};
  if (load.delay < time / 2) return {.time = time, .growth = {.side = Cause::communication}};
  Stall stall{time, Cause::unknown, load.delayed_rank, load.growth};
  // Attention's time grows faster than a sequence's length.
  if (load.delayed_rank == load.fullest_rank && load.uneven > time) stall.cause = Cause::uneven_batches;
  if (load.retried_allocation) stall.cause = Cause::allocator;
  if (load.growth.phase == Phase::data) stall.cause = Cause::data;
  return stall;
}

Nanoseconds planned_time(const JobStep& step) {
  return step.pauses[Pause::checkpoint] + step.pauses[Pause::evaluation];
}

bool has_planned_pause(const JobStep& step) { return planned_time(step) > 0; }

/// Such a job has no other rank to wait for and no queued kernels, however fast the rest of a step was.
bool is_one_cpu_process(const Run& run) {
  return run.world_size == 1 && run.ranks.size() == 1 && run.ranks.front().traced && !run.job.on_gpu;
}

std::set<std::int64_t> steps_that_sample_weights_on_a_gpu(const Run& run) {
  std::set<std::int64_t> steps;
  if (!run.job.on_gpu) return steps;
  for (const Rank& rank : run.traced_ranks()) {
    for (const WeightSample& sample : rank.numerics.weights) steps.insert(sample.step);
    for (const Update& update : rank.updates) {
      if (update.step && update.weights_changed.has_value()) steps.insert(*update.step);
    }
  }
  return steps;
}

class Accountant {
 public:
  Accountant(const Run& run, const JobSteps& job, bool is_benchmark)
      : run_(run),
        job_(job),
        pace_(run, job),
        is_benchmark_(is_benchmark),
        nothing_hides_pauses_(is_one_cpu_process(run)),
        pauses_are_rare_(2 * std::ranges::count_if(job.steps, has_planned_pause) < std::ssize(job.steps)) {}

  RunTime account() && {
    result_.steps.reserve(job_.steps.size());
    result_.parts[RunPart::startup] = job_.before.value_or(0);
    bool was_slow = false;
    for (const Stretch& stretch : pace_.stretches()) {
      const bool slow = stretch.slower_than && !is_benchmark_;
      if (slow) note_slowdown(stretch, was_slow);
      if (was_slow && !slow) result_.slowdowns.back().recovered_at = job_.steps[stretch.begin].number;
      was_slow = slow;
      for (std::size_t step = stretch.begin; step < stretch.end; ++step) add_step(step, stretch);
    }
    if (job_.after) add_ending();
    find_ranks_of_losses();
    find_usual_step();
    mark_what_is_shown();
    return std::move(result_);
  }

 private:
  void add_step(std::size_t index, const Stretch& stretch) {
    const JobStep& step = job_.steps[index];
    result_.steps.push_back({step.number, step.time, step.warm_up});
    Budget budget{step.time};
    result_.parts[RunPart::rollouts] += budget.take(step.pauses[Pause::rollouts]);
    if (step.warm_up) {
      take_planned_pauses(budget, step.pauses);
      result_.parts[RunPart::startup] += budget.left;
      return;
    }
    ++result_.steps_after_warm_up;
    result_.working_time += step.time;
    if (step.steady) result_.steady_time += step.time;
    result_.parts[RunPart::thrown_away] += budget.take(step.replay);
    // What the hook took for its samples is no loss of the job's. Queued kernels may have hidden it.
    result_.parts[RunPart::training] +=
        budget.take(std::min(step.sampling, budget.left - step.paused - stretch.pace));
    if (!is_benchmark_) budget.take(add_losses(index, stretch, budget.left));
    if (stretch.slower_than && !is_benchmark_) {
      const Nanoseconds before = pace_.stretches()[*stretch.slower_than].pace + pace_.load(index).extra_work;
      const Nanoseconds slowed = budget.take(budget.left - before);
      result_.slowdowns.back().time += slowed;
      result_.parts[RunPart::stalls] += slowed;
    }
    result_.parts[step.skipped ? RunPart::thrown_away : RunPart::training] += budget.left;
  }

  TimeBy<Pause> take_planned_pauses(Budget& budget, const TimeBy<Pause>& pauses) {
    TimeBy<Pause> taken;
    for (const Pause pause : {Pause::checkpoint, Pause::evaluation})
      result_.parts[part_of(cause_of(pause))] += taken[pause] = budget.take(pauses[pause]);
    return taken;
  }

  /// Returns their sum, which is at most `time`.
  Nanoseconds add_losses(std::size_t index, const Stretch& stretch, Nanoseconds time) {
    const JobStep& step = job_.steps[index];
    const StepLoad& load = pace_.load(index);
    const Nanoseconds expected = std::max(stretch.pace + load.extra_work, stretch.pace / 10);
    const Nanoseconds noticeable = pace_.noticeable(std::max(expected, stretch.pace));

    // A pause counts for as long as it held the job up.
    TimeBy<Cause> lost;
    const Nanoseconds certain = nothing_hides_pauses_ ? planned_time(step) : 0;
    Budget excess{std::min(time, std::max(certain, time - expected + stretch.noise))};
    std::array pauses = kInterruptions;
    std::ranges::stable_sort(pauses, std::greater(), [&step](Pause pause) { return step.pauses[pause]; });
    for (const Pause pause : pauses) lost[cause_of(pause)] = excess.take(step.pauses[pause]);
    lost[Cause::uneven_batches] = excess.take(load.uneven);

    const Nanoseconds rest = time - expected - lost.total();
    Stall stall;
    const Stall found = stall_of(rest, load);
    const std::optional<Phase> phase = found.growth.phase;
    // The hook's own work in the passes of a sampled step is no fault of the job's.
    const bool may_be_ours = !step.steady && (!phase || phase == Phase::forward || phase == Phase::backward);
    // Nor are the kernels with which it samples the weights, however long a GPU takes for them.
    const bool is_ours = phase == Phase::optimizer && sampled_weights_.contains(step.number);
    // A host that has run ahead waits for its GPU now and then, and no time is lost by that.
    if (!step.is_hosts_time && !is_ours && rest > noticeable + (may_be_ours ? 2 * expected : 0)) {
      const std::optional<Cause> pause = pause_around(found, lost);
      if (!pause) stall = stalls_[index] = found;
      lost[pause.value_or(stall.cause)] += rest;
    }

    for (std::size_t cause = 0; cause < lost.times.size(); ++cause)
      add_loss(static_cast<Cause>(cause), lost.times[cause], step.number, noticeable);
    if (stall.time > 0) {
      Loss& loss = result_.losses[stall.cause];
      loss.by_side[stall.growth.side] += stall.time;
      if (stall.growth.phase) loss.by_phase[*stall.growth.phase] += stall.time;
    }

    AccountedStep& accounted = result_.steps.back();
    accounted.excess = lost.total();
    accounted.is_slow = accounted.excess > noticeable;
    accounted.cause = lost.longest();
    accounted.rank = accounted.cause == Cause::uneven_batches ? load.fullest_rank : step.paused_rank;
    // A log does not say which rank paused.
    if (run_.traced_ranks().empty()) accounted.rank.reset();
    if (stall.time > 0 && accounted.cause == stall.cause) {
      accounted.rank = stall.rank;
      accounted.phase = stall.growth.phase;
    }
    return lost.total();
  }

  /// What surrounds a checkpoint or an evaluation, such as gathering the state or computing metrics, has no
  /// mark.
  std::optional<Cause> pause_around(const Stall& stall, const TimeBy<Cause>& lost) const {
    // So has the search for a guard that failed, and the first run of what was compiled.
    if (lost[Cause::compilation] > stall.time) return Cause::compilation;
    const Nanoseconds planned = lost[Cause::checkpoint] + lost[Cause::evaluation];
    const bool is_between_steps = stall.growth.phase.value_or(Phase::outside) == Phase::outside;
    // A pass that was slow in the same step has nothing to do with the pause.
    const bool is_in_training = !is_between_steps && stall.growth.phase != Phase::data;
    if (planned == 0 || is_in_training || (stall.time > planned && !(is_between_steps && pauses_are_rare_)))
      return std::nullopt;
    // An evaluation's batches are marked from the first to the last, and a checkpoint only from its first
    // file.
    return lost[Cause::checkpoint] > 0 ? Cause::checkpoint : Cause::evaluation;
  }

  void add_loss(Cause cause, Nanoseconds time, std::int64_t step, Nanoseconds noticeable) {
    if (time == 0) return;
    result_.parts[part_of(cause)] += time;
    Loss& loss = result_.losses[cause];
    loss.time += time;
    if (time > noticeable) ++loss.steps;
    if (time <= loss.worst) return;
    loss.worst = time;
    loss.worst_step = step;
  }

  bool has_window(const Stretch& stretch) const {
    return std::ranges::any_of(std::span(job_.steps).subspan(stretch.begin, stretch.end - stretch.begin),
                               [](const JobStep& step) { return step.steady && step.has_detail; });
  }

  /// It stands in for a faster one that has no detail.
  const Stretch& fastest_with_window() const {
    return *std::ranges::min_element(pace_.stretches(), {}, [this](const Stretch& each) {
      return std::pair(!has_window(each), each.pace);
    });
  }

  void note_slowdown(const Stretch& stretch, bool goes_on) {
    const Stretch& before = pace_.stretches()[*stretch.slower_than];
    if (!goes_on)
      result_.slowdowns.push_back(
          {.first_step = job_.steps[stretch.begin].number, .pace_before = before.pace});
    Slowdown& slowdown = result_.slowdowns.back();
    const bool is_slowest = stretch.pace > slowdown.pace;
    const bool is_explained = !slowdown.ranks.empty() || slowdown.growth.side != Cause::unknown;
    slowdown.pace = std::max(slowdown.pace, stretch.pace);
    if (is_explained && (!is_slowest || !has_window(stretch))) return;
    const Stretch& usual_steps = has_window(before) ? before : fastest_with_window();

    std::map<RankNumber, Nanoseconds> grown;
    Nanoseconds most = (stretch.pace - before.pace) / 2;
    std::optional<Growth> growth;
    // The steps with detail may happen not to show the slowdown.
    bool waits_have_grown = false;
    for (const Rank& rank : run_.traced_ranks()) {
      const auto now = quantile_of_each(pace_.own_times(rank, stretch), 0.5);
      const auto usual = now ? quantile_of_each(pace_.own_times(rank, usual_steps), 0.5) : std::nullopt;
      if (!usual) continue;
      const Nanoseconds more = grown[rank.number] = now->total - usual->total;
      waits_have_grown =
          waits_have_grown || now->exposed_comm - usual->exposed_comm > (stretch.pace - before.pace) / 4;
      if (more <= most) continue;
      most = more;
      growth = growth_between(*usual, *now, rank);
    }
    slowdown.growth =
        growth.value_or(Growth{.side = waits_have_grown ? Cause::communication : Cause::unknown});
    slowdown.ranks.clear();
    for (const auto& [rank, more] : grown) {
      if (growth && more > most / 2) slowdown.ranks.push_back(rank);
    }
  }

  void add_ending() {
    Budget budget{*job_.after};
    result_.parts[RunPart::rollouts] += budget.take(job_.pauses_after[Pause::rollouts]);
    const TimeBy<Pause> last = take_planned_pauses(budget, job_.pauses_after);
    for (const Pause pause : kInterruptions) {
      // One that comes only at the end is the job's result, and interrupts nothing.
      const auto loss = result_.losses.find(cause_of(pause));
      if (loss == result_.losses.end() || last[pause] == 0) continue;
      loss->second.time += last[pause];
      result_.working_time += last[pause];
    }
    const bool stands_still = budget.left > 2 * pace_.stretches().back().pace &&
                              std::ranges::any_of(run_.traced_ranks(), [](const Rank& rank) {
                                return rank.traced->state != ProcessState::finished;
                              });
    result_.parts[stands_still ? RunPart::stalls : RunPart::shutdown] += budget.left;
    if (stands_still) result_.working_time += budget.left;
  }

  void find_ranks_of_losses() {
    const auto add = [this](Cause cause, RankNumber rank, Nanoseconds time) {
      const auto loss = result_.losses.find(cause);
      if (time > 0 && loss != result_.losses.end()) loss->second.by_rank[rank] += time;
    };
    for (const Rank& rank : run_.traced_ranks()) {
      TimeBy<Pause> own = rank.pauses.after_steps;
      for (std::size_t step = 0; step < rank.pauses.steps.size(); ++step) {
        for (const Pause pause : kPauses)
          own[pause] += rank.steps[step].warm_up ? 0 : rank.pauses.steps[step][pause];
      }
      for (const Pause pause : kInterruptions) add(cause_of(pause), rank.number, own[pause]);
    }
    for (std::size_t step = 0; step < job_.steps.size(); ++step)
      add(Cause::uneven_batches, pace_.load(step).fullest_rank, pace_.load(step).uneven);
    if (stalls_.empty()) return;
    for (const auto& [step, stall] : stalls_) {
      if (stall.rank && pace_.load(step).is_from_phases)
        add(stall.cause, *stall.rank, pace_.load(step).delay);
    }
    pace_.for_each_delay([&](const Rank& rank, std::size_t /*own_step*/, std::size_t step, Nanoseconds delay,
                             const OwnTime& /*usual*/) {
      const auto stall = stalls_.find(step);
      if (stall != stalls_.end() && stall->second.rank && delay >= stall->second.time / 2)
        add(stall->second.cause, rank.number, delay);
    });
  }

  void find_usual_step() {
    constexpr std::size_t kMostSamples = 20'000;
    std::vector<std::int64_t> numbers;
    for (const bool calm_only : {true, false}) {
      for (const Stretch& stretch : pace_.stretches()) {
        for (std::size_t step = stretch.begin; step < stretch.end && !stretch.slower_than; ++step) {
          if (job_.steps[step].steady && job_.steps[step].has_detail &&
              !(calm_only && result_.steps[step].is_slow))
            numbers.push_back(job_.steps[step].number);
        }
      }
      std::vector<OwnTime> times;
      const std::size_t stride = 1 + numbers.size() * run_.ranks.size() / kMostSamples;
      for (const Rank& rank : run_.ranks) {
        for (std::size_t index = 0; index < numbers.size() && rank.has_phases; index += stride) {
          const Step* step = rank.find_step(numbers[index]);
          const auto own = step != nullptr
                               ? own_time(rank, static_cast<std::size_t>(step - rank.steps.data()))
                               : std::nullopt;
          if (own) times.push_back(*own);
        }
      }
      // If every step is slow, the shorter times are those that no stall and no wait for one has lengthened.
      result_.usual_step = quantile_of_each(times, calm_only ? 0.5 : 0.1);
      if (!numbers.empty()) return;
    }
  }

  void mark_what_is_shown() {
    const auto show = [this](RunPart part, bool shown) {
      result_.shown[static_cast<std::size_t>(part)] = shown || result_.parts[part] > 0;
    };
    for (const RunPart part : {RunPart::training, RunPart::stalls}) show(part, true);
    show(RunPart::rollouts, false);
    show(RunPart::startup, job_.before.has_value());
    show(RunPart::shutdown, job_.after.has_value());
    for (const RunPart part : {RunPart::evaluation, RunPart::checkpoint, RunPart::garbage_collection})
      show(part, run_.job.marks_pauses);
    show(RunPart::thrown_away, std::ranges::all_of(run_.ranks, [](const Rank& rank) {
           return std::ranges::none_of(rank.steps,
                                       [](const Step& step) { return step.outcome == Outcome::unknown; });
         }));
  }

  const Run& run_;
  const JobSteps& job_;
  Pace pace_;
  bool is_benchmark_;  ///< Its steps differ by design.
  bool nothing_hides_pauses_;
  bool pauses_are_rare_;
  std::set<std::int64_t> sampled_weights_ = steps_that_sample_weights_on_a_gpu(run_);
  std::map<std::size_t, Stall> stalls_;  ///< By step.
  RunTime result_;
};

}  // namespace

RunPart part_of(Cause cause) {
  switch (cause) {
    case Cause::checkpoint:
      return RunPart::checkpoint;
    case Cause::evaluation:
      return RunPart::evaluation;
    case Cause::garbage_collection:
      return RunPart::garbage_collection;
    default:
      return RunPart::stalls;
  }
}

std::optional<RunTime> account_for_run(const Run& run, const StepSummary& summary) {
  const JobSteps job = find_job_steps(run);
  if (job.steps.empty()) return std::nullopt;
  const bool only_communicates =
      summary.split && summary.split->compute.max == 0 && summary.split->exposed_comm.max > 0;
  return Accountant(run, job, only_communicates).account();
}

}  // namespace ampscope
