#include "tracer/import/log_progress.hpp"

#include <algorithm>
#include <cmath>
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
  // NeMo counts from 0.
  const std::int64_t origin = step == 0 ? -1 : 0;
  return telling.size() > 1 ? std::max(origin, step - (*telling[1].step - *telling[0].step)) : origin;
}

/// Nothing for a value that cannot be true.
std::optional<std::int64_t> as_count(std::optional<double> value) {
  return value >= 0 && value < 1e15 ? std::optional(std::llround(*value)) : std::nullopt;
}

bool is_bad(std::optional<double> value) { return value && !std::isfinite(*value); }
/// The Hugging Face Trainer prints 0 for a loss that is NaN.
bool has_sound_loss(const Progress& row) { return row.loss && std::isfinite(*row.loss) && *row.loss != 0; }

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
      for (std::size_t index = 0; index < start.size(); ++index) {
        const Progress& row = start[index];
        std::int64_t counted = as_count(row.skipped).value_or(0);
        if (account_.habits.skips == Skips::in_total)
          counted -= index > 0 ? as_count(start[index - 1].skipped).value_or(0) : origin > 0 ? counted : 0;
        const Fate fate = index + 1 < sound_until                            ? Fate::survives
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
      return Update{
          .order = row.line, .step = row.step, .outcome = outcome, .count = count, .next_scale = row.scale};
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

/// A coarse clock is read only once it has moved far enough, and the rows between share the mean.
Seconds step_times_by_clock(Rows start) {
  constexpr double kFewestTicks = 20;
  Seconds times(start.size());
  std::optional<std::size_t> from;
  for (std::size_t index = 0; index < start.size(); ++index) {
    const Progress& row = start[index];
    if (!row.clock) continue;
    if (from && row.clock >= start[*from].clock) {
      const double elapsed = *row.clock - *start[*from].clock;
      if (elapsed <= 0 || elapsed < kFewestTicks * row.clock_tick) continue;
      for (std::size_t each = *from + 1; each <= index; ++each)
        times[each] = elapsed / static_cast<double>(*row.step - *start[*from].step);
    }
    from = index;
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

LoggedSteps work_of(const Progress& row, const Progress* previous, double seconds, const JobFacts& facts) {
  std::optional<double> samples = row.samples ? row.samples : facts.batch_size;
  if (!samples && row.samples_per_second) samples = *row.samples_per_second * seconds;
  std::optional<double> tokens = row.tokens;
  if (!tokens && previous != nullptr && row.tokens_so_far && previous->tokens_so_far)
    tokens =
        (*row.tokens_so_far - *previous->tokens_so_far) / static_cast<double>(*row.step - *previous->step);
  if (!tokens && samples && facts.sequence_length) tokens = *samples * *facts.sequence_length;
  LoggedSteps steps{.order = row.line,
                    .step = *row.step,
                    .step_time = std::llround(seconds * 1e9),
                    .samples = as_count(samples),
                    .tokens = as_count(tokens)};
  if (row.tflops > 0) steps.flops = *row.tflops * 1e12 * seconds;
  if (row.memory_gib > 0) steps.peak_memory = as_count(*row.memory_gib * 0x1p30);
  return steps;
}

}  // namespace

void remove_unnumbered_copies(std::vector<Progress>& rows) {
  const auto differs = [&rows](const Progress& row) {
    return row.step || row.loss != rows.front().loss || row.epoch != rows.front().epoch ||
           (row.gradient_norm != rows.front().gradient_norm && !is_bad(row.gradient_norm));
  };
  const std::ptrdiff_t copies = std::ranges::find_if(rows, differs) - rows.begin();
  if (copies < 2 || !has_sound_loss(rows.front())) return;
  std::ptrdiff_t index = 0;
  std::erase_if(rows, [&](const Progress& /*row*/) { return index++ % copies != 0; });
}

void settle_rows(ProgressAccount& account) {
  std::vector<Progress> kept;
  bool has_copies = false;
  for (const Progress& row : account.rows) {
    if (!kept.empty() && kept.back().step == row.step) {
      has_copies = has_copies || row.line - kept.back().line <= 2;
      const Progress other = account.habits.last_line_stands ? std::exchange(kept.back(), row) : row;
      kept.back().fill_from(other);
    } else if (has_copies && kept.size() > 1 && kept[kept.size() - 2].step == row.step &&
               !account.habits.last_line_stands) {
      // A rank's line came late, after another's next.
      kept[kept.size() - 2].fill_from(row);
    } else {
      kept.push_back(row);
    }
  }
  // Megatron-DeepSpeed prints a norm of 0 when it has none.
  const bool has_dummy_norm =
      std::ranges::any_of(kept, has_sound_loss) &&
      std::ranges::all_of(kept, [](auto& row) { return row.gradient_norm.value_or(0) == 0; });
  for (Progress& row : kept) {
    if (has_dummy_norm) row.gradient_norm.reset();
    if (is_bad(row.scale)) row.scale.reset();
  }
  account.rows = std::move(kept);
}

std::vector<Update> updates_of(const ProgressAccount& account, const std::vector<Update>& overflows) {
  return UpdateMaker(account, overflows).make();
}

std::vector<LoggedSteps> timed_steps_of(const ProgressAccount& account, const JobFacts& facts) {
  constexpr double kLongestStep = 86400;
  std::vector<LoggedSteps> result;
  if (!account.has_true_steps) return result;
  Rows earlier;
  for (const Rows start : starts_of(account.rows)) {
    const Seconds times = step_times_of(start);
    for (std::size_t index = 0; index < start.size(); ++index) {
      if (!(times[index] > 1e-9 && times[index] < kLongestStep)) continue;
      const Progress* previous = index > 0 ? &start[index - 1] : nullptr;
      LoggedSteps& steps = result.emplace_back(work_of(start[index], previous, *times[index], facts));
      steps.count = steps.step - (previous != nullptr ? *previous->step : step_before(start, earlier));
    }
    earlier = start;
  }
  return result;
}

}  // namespace ampscope::import
