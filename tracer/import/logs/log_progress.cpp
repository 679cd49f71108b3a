#include "tracer/import/logs/log_progress.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <span>
#include <utility>

namespace ampscope::import {
namespace {

using Rows = std::span<const Progress>;

/// A job that restarts goes back to an earlier step.
std::vector<Rows> starts_of(Rows rows) {
  std::vector<Rows> starts;
  for (std::size_t begin = 0, end = 1; begin < rows.size(); begin = end++) {
    while (end < rows.size() && rows[end].step > rows[end - 1].step) ++end;
    starts.push_back(rows.subspan(begin, end - begin));
  }
  return starts;
}

/// The step before the first row's interval. A resumed job's log begins in the middle.
std::int64_t step_before(Rows start, Rows earlier) {
  const Rows telling = start.size() > 1 ? start : earlier.last(std::min<std::size_t>(2, earlier.size()));
  const std::int64_t step = *start.front().step;
  // A first line that is out of step with the later ones is for the first step alone.
  if (start.size() > 2 && (step - 1) % (*start[2].step - *start[1].step) == 0 &&
      *start[1].step - step + 1 == *start[2].step - *start[1].step)
    return step - 1;
  // NeMo counts from 0.
  const std::int64_t origin = step == 0 ? -1 : 0;
  return telling.size() > 1 ? std::max(origin, step - (*telling[1].step - *telling[0].step)) : origin;
}

/// Nothing for a value that cannot be true.
std::optional<std::int64_t> as_count(std::optional<double> value) {
  return value >= 0 && value < 1e15 ? std::optional(std::llround(*value)) : std::nullopt;
}

/// A norm can overflow while every gradient is finite, and clipping then makes them 0. A line or two of that
/// beside a finite loss do not show that the weights are lost.
bool is_briefly_infinite(Rows last) {
  return !last.empty() && last.size() <= 2 && std::ranges::all_of(last, [](const Progress& row) {
    return has_sound_loss(row) && std::isinf(row.gradient_norm.value_or(0));
  });
}

class UpdateMaker {
 public:
  UpdateMaker(const ProgressAccount& account, const std::vector<Update>& overflows)
      : account_(account), overflows_(overflows), updates_(overflows) {}

  std::vector<Update> make() && {
    Rows earlier;
    for (const Rows start : starts_of(account_.rows)) {
      const std::int64_t origin = step_before(start, earlier);
      std::size_t sound_until = start.size();
      while (sound_until > 0 && !shows_sound_weights(start[sound_until - 1])) --sound_until;
      const bool may_pass = is_briefly_infinite(start.subspan(sound_until));
      for (std::size_t index = 0; index < start.size(); ++index) {
        const Progress& row = start[index];
        std::int64_t counted = as_count(row.skipped).value_or(0);
        if (account_.habits.skips == Skips::in_total)
          counted -= index > 0 ? as_count(start[index - 1].skipped).value_or(0) : origin > 0 ? counted : 0;
        const Fate fate = index + 1 < sound_until || may_pass                ? Fate::survives
                          : index + 1 == start.size() && has_sound_loss(row) ? Fate::unknown
                                                                             : Fate::lost;
        add(row, *row.step - (index > 0 ? *start[index - 1].step : origin), counted, fate);
      }
      earlier = start;
    }
    std::ranges::stable_sort(updates_, {}, &Update::order);
    return std::move(updates_);
  }

 private:
  /// What the later losses say of the weights. A NaN that was applied leaves no loss finite.
  enum class Fate { survives, unknown, lost };

  /// Under a counter that tells of no skip, a norm that stays NaN is no better than such a loss.
  bool shows_sound_weights(const Progress& row) const {
    return has_sound_loss(row) && (account_.habits.skips == Skips::not_shown || !is_bad(row.gradient_norm));
  }

  std::int64_t overflows_before(const Progress& row) {
    std::int64_t shown = 0;
    for (; next_ < overflows_.size() && overflows_[next_].order < row.line; ++next_)
      shown += overflows_[next_].outcome == Outcome::skipped ? 1 : 0;
    return shown;
  }

  void add(const Progress& row, std::int64_t steps, std::int64_t counted, Fate fate) {
    const Skips skips = account_.habits.skips;
    const std::int64_t shown = overflows_before(row);
    const std::int64_t skipped = std::max(counted, shown);
    const bool takes_skips = skips != Skips::not_counted && account_.has_true_steps;
    const std::int64_t rest = std::max<std::int64_t>(0, steps - (takes_skips ? skipped : 0));
    const auto update = [&row](Outcome outcome, std::int64_t count) {
      return Update{.order = row.line,
                    .step = row.step,
                    .outcome = outcome,
                    .count = count,
                    .next_scale = row.scale,
                    .learning_rate = row.learning_rate};
    };

    Update of_skips = update(Outcome::skipped, skipped - shown);
    if (row.nan_losses > 0) of_skips.loss = NAN;
    // A scaler that prints its overflows would have told of any other.
    const bool shows_skips = skips != Skips::not_shown || (!overflows_.empty() && account_.has_true_steps);
    Update last = update(shows_skips || row.gradient_norm ? Outcome::applied : Outcome::unknown, rest);
    last.loss = row.loss;
    last.gradient_norm = row.gradient_norm;
    if (account_.habits.omits_bad_loss && had_loss_ && !row.loss) last.loss = NAN;
    had_loss_ = had_loss_ || row.loss;

    const bool is_broken = is_bad(last.loss) || is_bad(last.gradient_norm);
    if (rest == 0 || (is_broken && skipped > 0 && (fate != Fate::lost || has_sound_loss(row)))) {
      if (is_bad(row.loss)) of_skips.loss = row.loss;
      of_skips.gradient_norm = std::exchange(last.gradient_norm, std::nullopt);
      if (is_bad(last.loss)) last.loss.reset();
    } else if (is_broken) {
      last.outcome = outcome_of_bad_step(fate, shows_skips);
    }
    if (of_skips.count > 0) updates_.push_back(of_skips);
    if (rest == 0) {
      // The overflows' own lines lack the step.
      if (of_skips.count == 0) updates_.emplace_back(update(Outcome::unknown, 0)).loss = last.loss;
      return;
    }

    // Where only the logged step's own values tell its outcome, they say nothing of the steps before it.
    if (rest > 1 && (!shows_skips || last.outcome != Outcome::applied)) {
      Update& before =
          updates_.emplace_back(update(shows_skips ? Outcome::applied : Outcome::unknown, rest - 1));
      before.step = *row.step - 1;
      last.count = 1;
    }
    updates_.push_back(last);
  }

  Outcome outcome_of_bad_step(Fate fate, bool shows_skips) const {
    if (fate == Fate::lost) return Outcome::applied;
    // GradScaler skips in silence, and the Trainer prints the norm of a step that it skipped.
    if (!shows_skips) return Outcome::skipped;
    return fate == Fate::unknown && overflows_.empty() ? Outcome::applied : Outcome::unknown;
  }

  const ProgressAccount& account_;
  const std::vector<Update>& overflows_;
  std::vector<Update> updates_;
  std::size_t next_ = 0;
  bool had_loss_ = false;
};

using Seconds = std::vector<std::optional<double>>;

/// A coarse clock is read only once it has moved far enough, and the rows between share the mean. Pauses are
/// left out.
Seconds step_times_by_clock(Rows start) {
  constexpr double kFewestTicks = 20;
  Seconds times(start.size());
  std::optional<std::size_t> from;
  double paused = 0;
  for (std::size_t index = 0; index < start.size(); ++index) {
    const Progress& row = start[index];
    paused += row.paused_seconds();
    if (!row.clock) continue;
    if (from && row.clock >= start[*from].clock) {
      const double elapsed = *row.clock - *start[*from].clock - paused;
      if (elapsed <= 0 || elapsed < kFewestTicks * row.clock_tick) continue;
      for (std::size_t each = *from + 1; each <= index; ++each)
        times[each] = elapsed / static_cast<double>(*row.step - *start[*from].step);
    }
    from = index;
    paused = 0;
  }
  return times;
}

Seconds step_times_of(Rows start) {
  Seconds times = step_times_by_clock(start);
  const bool has_clock = std::ranges::any_of(times, [](auto time) { return time.has_value(); });
  for (std::size_t index = 0; index < start.size(); ++index) {
    const Progress& row = start[index];
    if (row.step_seconds) {
      times[index] = row.step_seconds;
    } else if (row.tokens && row.tokens_per_second > 0) {
      times[index] = *row.tokens / *row.tokens_per_second;
    } else if (!has_clock && row.steps_per_second > 0) {
      times[index] = 1 / *row.steps_per_second;
    }
  }
  return times;
}

/// Megatron stops its timer for a checkpoint or an evaluation, and its older versions and forks do not.
double seconds_off_the_timer(const Progress& row, const Progress& previous, double lead) {
  constexpr double kClockError = 2;
  // Longer is a wait in the queue, or a change to summer time.
  constexpr double kLongestPause = 3000;
  const auto steps = static_cast<double>(*row.step - *previous.step);
  const double timed = *row.step_seconds * steps;
  if (row.clock && previous.clock && !row.follows_restart) {
    const double excess = *row.clock - *previous.clock - timed - lead;
    if (excess > kClockError + timed / 100 && excess < kLongestPause) return excess;
    if (row.paused_seconds() > kClockError + timed / 100 && excess < kLongestPause) return 0;
  }
  const double usual = previous.step_seconds.value_or(0) * steps;
  return timed - usual < row.paused_seconds() / 2 ? row.paused_seconds() : 0;
}

/// A plain time may be a moving mean, as mmengine's is, which spreads a slow step over the next ones. This
/// gives how far such times have run ahead of the clock, which then catches up without any pause.
double lead_after(const Progress& row, const Progress& previous, double lead) {
  constexpr double kLongestWindow = 50;
  if (!(row.plain_seconds > 0 && row.step_seconds > 0) || !row.clock || !previous.clock) return 0;
  const double timed = *row.step_seconds * static_cast<double>(*row.step - *previous.step);
  return std::max(
      0.0, std::min(lead + timed - (*row.clock - *previous.clock), kLongestWindow * *row.step_seconds));
}

LoggedSteps with_pauses(LoggedSteps steps, const Progress& row, const Progress& previous, double lead) {
  constexpr double kLongest = 1e6;
  if (!(row.paused_seconds() <= kLongest)) return steps;
  const auto stated = [](std::optional<double> seconds) {
    return seconds ? std::optional(std::llround(*seconds * 1e9)) : std::nullopt;
  };
  steps.checkpoint = stated(row.checkpoint_seconds);
  steps.evaluation = stated(row.evaluation_seconds);
  steps.compilation = stated(row.compilation_seconds);
  const double more = row.step_seconds ? seconds_off_the_timer(row, previous, lead) : row.paused_seconds();
  steps.step_time += std::llround(more * 1e9 / static_cast<double>(steps.count));
  // A pause that was announced without its length takes what the clock shows.
  const Nanoseconds unstated = std::llround(std::max(0.0, more - row.paused_seconds()) * 1e9);
  if (steps.evaluation == 0 || (steps.evaluation && !steps.checkpoint)) {
    *steps.evaluation += unstated;
  } else if (steps.checkpoint) {
    *steps.checkpoint += unstated;
  }
  return steps;
}

/// The work of the median step. A rate and a clock do not cover quite the same time, so single steps are off.
std::optional<double> usual_work(Rows start, const Seconds& times, std::optional<double> Progress::* rate) {
  std::vector<double> work;
  for (std::size_t index = 0; index < start.size(); ++index) {
    if (times[index] > 0 && start[index].*rate > 0) work.push_back(*times[index] * *(start[index].*rate));
  }
  if (work.empty()) return std::nullopt;
  std::ranges::sort(work);
  return work[work.size() / 2];
}

LoggedSteps work_of(const Progress& row, const Progress* previous, double seconds, const JobFacts& facts) {
  const auto in_a_step = [&](std::optional<double> Progress::* so_far) -> std::optional<double> {
    if (previous == nullptr || !(row.*so_far) || !(previous->*so_far)) return std::nullopt;
    return (*(row.*so_far) - *(previous->*so_far)) / static_cast<double>(*row.step - *previous->step);
  };
  std::optional<double> samples = row.samples ? row.samples : facts.batch_size;
  if (!samples) samples = in_a_step(&Progress::samples_so_far);
  if (!samples && row.samples_per_second && row.step_seconds) samples = *row.samples_per_second * seconds;
  std::optional<double> tokens = row.tokens ? row.tokens : in_a_step(&Progress::tokens_so_far);
  if (!tokens) tokens = facts.tokens_per_step;
  if (!tokens && samples && facts.sequence_length) tokens = *samples * *facts.sequence_length;
  LoggedSteps steps{.order = row.line,
                    .step = *row.step,
                    .step_time = std::llround(seconds * 1e9),
                    .samples = as_count(samples),
                    .tokens = as_count(tokens)};
  if (row.tflops > 0) steps.flops = *row.tflops * 1e12 * seconds;
  if (row.memory_gib > 0) steps.peak_memory = as_count(*row.memory_gib * 0x1p30);
  steps.allocator_retries = as_count(row.allocator_retries);
  if (row.data_seconds <= seconds)
    steps.data_time = as_count(row.data_seconds ? *row.data_seconds * 1e9 : -1);
  return steps;
}

}  // namespace

std::vector<Update> updates_of(const ProgressAccount& account, const std::vector<Update>& overflows) {
  return UpdateMaker(account, overflows).make();
}

void add_pauses(std::vector<Progress>& rows, const std::vector<PauseLine>& pauses) {
  auto pause = pauses.begin();
  for (Progress& row : rows) {
    std::map<std::string_view, const PauseLine*> longest;
    for (; pause != pauses.end() && pause->line < row.line; ++pause) {
      if (pause->kind == nullptr) {
        row.follows_restart = true;
        continue;
      }
      const PauseLine*& kept = longest[pause->label];
      if (kept == nullptr || pause->amount > kept->amount) kept = &*pause;
    }
    for (const auto& [label, each] : longest) row.*each->kind = (row.*each->kind).value_or(0) + each->amount;
  }
}

std::vector<TimedSteps> timed_steps_of(const ProgressAccount& account, const JobFacts& facts) {
  constexpr double kLongestStep = 86400;
  std::vector<TimedSteps> result;
  if (!account.has_true_steps) return result;
  Rows earlier;
  for (const Rows start : starts_of(account.rows)) {
    const Seconds times = step_times_of(start);
    const auto samples = usual_work(start, times, &Progress::samples_per_second);
    const auto device_tokens = usual_work(start, times, &Progress::device_tokens_per_second);
    const auto tokens = usual_work(start, times, &Progress::tokens_per_second);
    double lead = 0;
    for (std::size_t index = 0; index < start.size(); ++index) {
      if (!(times[index] > 1e-9 && times[index] < kLongestStep)) continue;
      const Progress* previous = index > 0 ? &start[index - 1] : nullptr;
      LoggedSteps steps = work_of(start[index], previous, *times[index], facts);
      steps.count = steps.step - (previous != nullptr ? *previous->step : step_before(start, earlier));
      if (!steps.samples) steps.samples = as_count(samples);
      if (!steps.tokens) steps.tokens = as_count(tokens);
      const bool takes_rate = !steps.tokens && device_tokens;
      if (takes_rate) steps.tokens = as_count(*device_tokens * facts.world_size.value_or(1));
      result.push_back({previous != nullptr ? with_pauses(steps, start[index], *previous, lead) : steps,
                        takes_rate && !facts.world_size});
      if (previous != nullptr) lead = lead_after(start[index], *previous, lead);
    }
    earlier = start;
  }
  return result;
}

std::vector<LogEvent> progress_events(const ProgressAccount& account, const std::vector<LogEvent>& events) {
  const std::vector<Progress>& rows = account.rows;
  // Whether an event or a restart lies between a row and the one before it.
  const auto follows_a_break = [&](std::size_t index) {
    if (index == 0 || index >= rows.size() || rows[index].step < rows[index - 1].step) return true;
    const auto next = std::ranges::lower_bound(events, rows[index - 1].line, {}, &LogEvent::order);
    return next != events.end() && next->order < rows[index].line;
  };
  std::vector<LogEvent> found;
  std::int64_t lines = 0;
  for (std::size_t index = 0; index < rows.size(); ++index) {
    const Progress& row = rows[index];
    ++lines;
    // The second row shows the interval between lines.
    if (!follows_a_break(index) && !follows_a_break(index + 1) && !follows_a_break(index - 1)) continue;
    LogEvent event{
        .order = row.line, .kind = EventKind::progress, .step = row.step, .count = std::exchange(lines, 0)};
    // A bar's clock begins at 0, and a logger's in 1970.
    if (row.clock > 5e7 && row.clock < 4e9) event.time = std::llround(*row.clock * 1e9);
    const std::optional<double> left =
        row.total ? std::optional(*row.total - static_cast<double>(*row.step)) : std::nullopt;
    if (account.counts_epochs) event.value = left;
    found.push_back(event);
    if (left == 0 && !account.counts_epochs && (account.habits.has_one_counter || !row.epoch) &&
        !account.habits.last_line_stands)
      found.push_back(
          {.order = row.line, .kind = EventKind::finish, .text = fmt::format("step {0} of {0}", *row.step)});
  }
  return found;
}

}  // namespace ampscope::import
