#include "analyzers/numerics/amp.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <sstream>
#include <tuple>

#include "analyzers/numerics/log_verdict.hpp"
#include "analyzers/numerics/origins.hpp"

#include "analyzers/base/statistics.hpp"
#include "analyzers/model/thresholds.hpp"

namespace ampscope {
namespace {

using namespace thresholds;

using Attempt = std::tuple<int, std::int64_t, int>;  // scaler, step, attempt

bool overflowed(Outcome outcome) { return outcome == Outcome::skipped || outcome == Outcome::replayed; }

bool is_not_finite(std::optional<double> value) { return value && !std::isfinite(*value); }

/// One history for each scaler, from all ranks.
std::map<int, std::vector<Update>> merge_ranks(const Run& run) {
  std::map<Attempt, Update> by_attempt;
  std::map<int, std::vector<Update>> fullest_log;
  // Lines of a log, and updates with no step, cannot be lined up with another rank's.
  const auto add_as_log = [&](const std::vector<Update>& all) {
    std::map<int, std::vector<Update>> own;
    for (const Update& update : all) own[update.scaler].push_back(update);
    for (auto& [scaler, updates] : own) {
      if (updates.size() > fullest_log[scaler].size()) fullest_log[scaler] = std::move(updates);
    }
  };
  for (const Rank& rank : run.ranks) {
    if (!std::ranges::all_of(rank.updates, [](const Update& each) { return each.step.has_value(); })) {
      add_as_log(rank.updates);
      continue;
    }
    for (const Update& update : rank.updates) {
      Update& kept =
          by_attempt.try_emplace({update.scaler, *update.step, update.attempt}, update).first->second;
      const std::optional<double> loss =
          update.loss && (!kept.loss || !std::isfinite(*update.loss)) ? update.loss : kept.loss;
      const std::optional<double> norm =
          is_not_finite(update.gradient_norm) ? update.gradient_norm : kept.gradient_norm;
      if (kept.outcome == Outcome::unknown || (overflowed(update.outcome) && !overflowed(kept.outcome)))
        kept = update;
      kept.loss = loss;
      kept.gradient_norm = norm;
    }
  }
  for (const Rank& rank : run.ranks) {
    for (const Log& log : rank.logs) add_as_log(log.updates);
  }
  add_as_log(logged_history(run));
  std::map<int, std::vector<Update>> histories;
  for (const auto& [attempt, update] : by_attempt) histories[update.scaler].push_back(update);
  for (auto& [scaler, updates] : fullest_log) {
    const bool has_scale =
        std::ranges::any_of(histories[scaler], [](const Update& each) { return each.scale.has_value(); });
    if (!has_scale) histories[scaler] = std::move(updates);
  }
  return histories;
}

/// Follows one scaler through its updates.
class ScalerWalk {
 public:
  ScalerWalk(int scaler, bool has_no_scaler, const std::set<Attempt>& flagged, AmpResult& amp)
      : has_no_scaler_(has_no_scaler), flagged_(flagged), amp_(amp) {
    result_.scaler = scaler;
  }

  void take(const Update& update) {
    if (first_) {
      constexpr std::int64_t kWellUnderWay = 100;
      searching_ = update.step.value_or(0) - update.count < kWellUnderWay;
      first_ = false;
    }
    // A log that shows only backoffs gives growth away when the next backoff ends no lower.
    const bool grew = current_ && (update.scale ? *update.scale > *current_
                                                : overflowed(update.outcome) && !update.step &&
                                                      update.next_scale >= current_);
    if (grew) end_streak();
    if (grew || (update.scale && update.next_scale > update.scale)) searching_ = false;

    if (overflowed(update.outcome)) {
      take_overflow(update, grew);
    } else if (update.outcome == Outcome::applied) {
      take_applied(update);
    } else {
      result_.unknown += update.count;
      if (result_.unknown >= kSearchSteps && applied_ > 0) searching_ = false;
      if (is_flagged(update)) add_event(update, OverflowKind::other);
    }
    for (const auto& scale : {update.scale, update.next_scale}) {
      if (!scale) continue;
      if (!result_.initial_scale) result_.initial_scale = scale;
      result_.min_scale = std::min(result_.min_scale.value_or(*scale), *scale);
      highest_ = std::max(highest_, *scale);
      if (scale != current_) amp_.scale_history.push_back({result_.scaler, update.step, *scale});
      current_ = scale;
    }
  }

  ScalerResult finish(bool has_steps) {
    result_.final_scale = current_;
    if (has_steps) result_.applied = applied_;
    result_.poisoned_step = poisoned_at_ || bad_losses_ < kLastingStreak ? poisoned_at_ : bad_losses_since_;
    std::tie(result_.verdict, result_.reason) = judge(has_steps);
    return result_;
  }

 private:
  bool is_flagged(const Update& update) const {
    return update.step && flagged_.contains({update.scaler, *update.step, update.attempt});
  }

  bool is_low() const { return current_ && *current_ <= 1; }

  /// Some models have large gradients, and train well below a scale of 1. One that has diverged applies its
  /// steps too, so the loss must show the difference.
  bool trains_at_a_low_scale() const {
    const std::ptrdiff_t part = std::ssize(losses_when_low_) / 4;
    if (part == 0 || applied_when_low_ < kStepsAtALowScale || result_.last_streak >= kLastingStreak ||
        share(overflows_when_low_, applied_when_low_) > kUnstableSkipShare)
      return false;
    const double first = *median(std::vector(losses_when_low_.begin(), losses_when_low_.begin() + part));
    const double last = *median(std::vector(losses_when_low_.end() - part, losses_when_low_.end()));
    return first - last >= kFallAtALowScale * std::abs(first) && last < loss_before_low_;
  }

  void end_streak() {
    result_.last_streak = stuck_ = 0;
    result_.last_streak_step.reset();
    trained_ = true;
  }

  OverflowEvent& add_event(const Update& update, OverflowKind kind) {
    OverflowEvent event{update.step,    update.attempt, update.scaler, update.count,
                        update.outcome, kind,           update.scale,  update.next_scale};
    if (update.loss) event.loss_finite = std::isfinite(*update.loss);
    return amp_.overflows.emplace_back(event);
  }

  void take_applied(const Update& update) {
    applied_ += update.count;
    if (is_low()) applied_when_low_ += update.count;
    if (update.loss && std::isfinite(*update.loss)) {
      if (is_low()) losses_when_low_.push_back(*update.loss);
      if (losses_when_low_.empty()) loss_before_low_ = *update.loss;
    }
    if (update.count > 0) end_streak();
    if (applied_ >= kSearchSteps) searching_ = false;
    const bool is_bad = is_not_finite(update.loss) || is_not_finite(update.gradient_norm);
    if (is_bad && all_bad_losses_++ == 0) first_bad_loss_ = update.step;
    bad_losses_ = is_bad ? bad_losses_ + 1 : 0;
    shows_values_ = shows_values_ || update.loss || update.gradient_norm;
    if (bad_losses_ == 1) bad_losses_since_ = update.step;
    if (is_flagged(update)) {
      add_event(update, OverflowKind::other);
      if (!poisoned_at_) poisoned_at_ = update.step;
    }
  }

  void take_overflow(const Update& update, bool grew) {
    (update.outcome == Outcome::skipped ? result_.skipped : result_.replays) += update.count;
    if (is_low()) overflows_when_low_ += update.count;
    const std::optional<double> used = update.scale ? update.scale : current_;
    const std::optional<double> floor = settled_ ? settled_ : result_.initial_scale;
    // A line that sums up an interval hides a growth that was undone within it.
    const bool undone =
        !update.scale && update.next_scale && update.next_scale >= current_ && update.count <= 2;
    const bool probing = grew || undone || (used && floor && *used > *floor);
    // No scale makes a loss finite, so such an overflow is no part of looking for one.
    const bool curable = !update.loss || std::isfinite(*update.loss);
    const OverflowKind kind = !curable     ? OverflowKind::other
                              : searching_ ? OverflowKind::search
                              : probing    ? OverflowKind::probe
                                           : OverflowKind::other;
    add_event(update, kind);
    counts_[kind] += update.count;

    if (result_.last_streak == 0) result_.last_streak_step = update.step;
    result_.last_streak += update.count;
    if (trained_ && kind != OverflowKind::search)
      longest_streak_ = std::max(longest_streak_, result_.last_streak);
    const bool backed_off =
        !used || !update.next_scale || *update.next_scale < *used || (grew && !update.scale);
    stuck_ = backed_off ? 0 : stuck_ + update.count;
    if (backed_off && update.next_scale) settled_ = update.next_scale;
  }

  std::pair<AmpVerdict, AmpReason> judge(bool has_steps) {
    using enum AmpVerdict;
    using enum AmpReason::Kind;
    const std::int64_t overflows = result_.skipped + result_.replays;
    const std::int64_t steps = applied_ + result_.skipped;
    const std::int64_t other = counts_[OverflowKind::other];
    const bool fell = result_.min_scale && *result_.min_scale < highest_;

    if (poisoned_at_) return {collapsed, {.kind = poisoned, .step = poisoned_at_}};
    if (bad_losses_ >= kLastingStreak && bad_losses_since_)
      return {collapsed, {.kind = loss_not_finite, .step = bad_losses_since_}};
    if (current_ && *current_ < 1 && (fell || overflows > 0) && !trains_at_a_low_scale())
      return {collapsed, {.kind = scale_below_one, .scale = current_}};
    if (stuck_ >= kLastingStreak)
      return {collapsed, {.kind = scale_at_its_floor, .step = result_.last_streak_step, .scale = current_}};
    if (result_.last_streak >= kCollapseStreak && (trained_ || other >= kCollapseStreak))
      return {collapsed,
              {.kind = ends_in_streak, .count = result_.last_streak, .step = result_.last_streak_step}};
    if (steps == 0 && overflows == 0) return {unknown, {.kind = outcomes_unknown}};
    if (has_steps && applied_ == 0 && result_.unknown == 0)
      return {unknown, {.kind = ends_in_search, .count = overflows}};
    if (all_bad_losses_ > 0)
      return {bad_losses_ > 0 ? collapsed : unstable,
              {.kind = applied_not_finite, .count = all_bad_losses_, .step = first_bad_loss_}};
    if (fell && overflows > 0 && *result_.min_scale <= 1 && !trains_at_a_low_scale())
      return {unstable, {.kind = scale_fell_to_one, .scale = result_.min_scale}};
    if (longest_streak_ >= kUnstableStreak)
      return {unstable, {.kind = long_streak, .count = longest_streak_}};
    if (has_steps && other >= 3 && share(other, steps) > kUnstableSkipShare)
      return {unstable, {.kind = frequent_overflows, .count = other, .steps = steps}};
    // Without a scaler nothing checks the gradients, so that steps were applied proves nothing.
    if (overflows == 0 && !current_ && shows_values_) return {healthy, {.kind = all_finite, .steps = steps}};
    if (overflows == 0 && !current_ && has_no_scaler_)
      return {unknown, {.kind = values_not_seen, .steps = steps}};
    if (overflows == 0) return {healthy, {.kind = no_overflow, .steps = steps}};
    if (!current_ && steps < kCollapseStreak)
      return {unknown, {.kind = too_few_steps, .count = result_.skipped, .steps = steps}};
    return {healthy,
            {.kind = routine_overflows,
             .count = overflows,
             .in_search = counts_[OverflowKind::search],
             .from_probing = counts_[OverflowKind::probe]}};
  }

  bool has_no_scaler_;
  const std::set<Attempt>& flagged_;
  AmpResult& amp_;
  ScalerResult result_;
  std::map<OverflowKind, std::int64_t> counts_;
  std::optional<double> current_;
  std::optional<double> settled_;  ///< The scale after the last backoff.
  std::optional<std::int64_t> poisoned_at_;
  std::optional<std::int64_t> bad_losses_since_;
  std::optional<std::int64_t> first_bad_loss_;
  std::int64_t bad_losses_ = 0;  ///< In a row, with norms that were not finite.
  std::int64_t all_bad_losses_ = 0;
  bool shows_values_ = false;
  double highest_ = 0;
  std::int64_t applied_ = 0;
  double loss_before_low_ = INFINITY;
  std::vector<double> losses_when_low_;
  std::int64_t applied_when_low_ = 0;
  std::int64_t overflows_when_low_ = 0;
  std::int64_t stuck_ = 0;
  std::int64_t longest_streak_ = 0;
  bool first_ = true;
  bool searching_ = true;
  bool trained_ = false;
};

std::set<Attempt> attempts_with_origins(const Run& run) {
  std::set<Attempt> attempts;
  for (const Rank& rank : run.ranks) {
    for (const Origin& origin : rank.numerics.origins)
      attempts.insert({origin.scaler, origin.step, origin.attempt});
  }
  return attempts;
}

void count_optimizer_skips(const Run& run, const std::vector<Update>& updates, AmpResult& amp) {
  std::map<std::string, std::int64_t> counts;
  for (const Update& update : updates) {
    if (update.skipped_by == kNoString) continue;
    std::istringstream list(run.text(update.skipped_by));
    for (std::string name; std::getline(list, name, ',');) ++counts[name];
  }
  for (const auto& [name, count] : counts)
    amp.optimizer_skips.push_back({name, updates.front().scaler, count});
}

/// Several optimizers update in one step. It counts as skipped if any of them skipped it.
void count_steps_once(const std::map<int, std::vector<Update>>& histories, AmpResult& amp) {
  std::map<std::int64_t, Outcome> outcomes;
  for (const auto& [scaler, updates] : histories) {
    for (const Update& update : updates) {
      // The lines of a log cannot be lined up by step.
      if (!update.step || update.count != 1) return;
      if (update.outcome == Outcome::replayed) continue;
      Outcome& kept = outcomes.try_emplace(*update.step, update.outcome).first->second;
      if (kept == Outcome::applied || update.outcome == Outcome::skipped) kept = update.outcome;
    }
  }
  std::map<Outcome, std::int64_t> counts;
  for (const auto& [step, outcome] : outcomes) ++counts[outcome];
  if (amp.applied) amp.applied = counts[Outcome::applied];
  if (amp.skipped) amp.skipped = counts[Outcome::skipped];
  amp.unknown = counts[Outcome::unknown];
}

bool shows_a_loss(const Run& run) {
  const auto has_loss = [](const std::vector<Update>& updates) {
    return std::ranges::any_of(updates, [](const Update& each) { return each.loss.has_value(); });
  };
  return std::ranges::any_of(run.ranks, [&](const Rank& rank) {
    return has_loss(rank.updates) || std::ranges::any_of(rank.logs, has_loss, &Log::updates);
  });
}

void add_costs(const Run& run, AmpResult& amp) {
  const auto slowest = slowest_durations(run.ranks, false);
  if (slowest.empty() || !amp.skipped) return;
  std::set<std::int64_t> skipped;
  std::map<std::int64_t, Nanoseconds> replayed;
  for (const Rank& rank : run.ranks) {
    for (const Step& step : rank.steps) {
      if (step.outcome == Outcome::skipped) skipped.insert(step.number);
      if (step.replay_time > 0) replayed[step.number] = std::max(replayed[step.number], step.replay_time);
    }
  }
  Nanoseconds all = 0;
  Nanoseconds lost = 0;
  amp.skipped_time = amp.replay_time = 0;
  for (const auto& [number, duration] : slowest) {
    const Nanoseconds replaying = replayed.contains(number) ? replayed[number] : 0;
    all += duration;
    lost += skipped.contains(number) ? duration : replaying;
    *amp.replay_time += replaying;
    if (skipped.contains(number)) *amp.skipped_time += duration;
  }
  amp.lost_share = share(lost, all);
}

}  // namespace

AmpResult analyze_amp(const Run& run) {
  AmpResult amp;
  std::set<Attempt> flagged;
  for (const Rank& rank : run.ranks) {
    for (const Overflow& overflow : rank.numerics.overflows)
      flagged.insert({overflow.scaler, overflow.step, overflow.attempt});
  }

  const auto histories = merge_ranks(run);
  // Under an unknown scaler, or under none, only an origin may show that a step overflowed.
  const std::set<Attempt> located = attempts_with_origins(run);
  for (const auto& [scaler, updates] : histories) {
    for (const Update& update : updates) {
      const Attempt attempt{scaler, update.step.value_or(-1), update.attempt};
      if (located.contains(attempt)) flagged.insert(attempt);
    }
  }
  const bool has_loss = shows_a_loss(run);
  std::optional<std::int64_t> latest;
  for (const auto& [scaler, updates] : histories) {
    if (updates.empty()) continue;
    // Optimizers that share a backward pass share its loss, which only the first of them reports.
    ScalerWalk walk(scaler, run.job.has_wide_range() && !(has_loss && histories.size() > 1), flagged, amp);
    for (const Update& update : updates) walk.take(update);
    const bool has_steps = std::ranges::any_of(
        updates, [](const Update& each) { return each.step || each.outcome == Outcome::applied; });
    const ScalerResult& result = amp.scalers.emplace_back(walk.finish(has_steps));

    if (amp.scalers.size() == 1 || result.verdict > amp.verdict) {
      amp.verdict = result.verdict;
      amp.reason = result.reason;
      if (histories.size() > 1) amp.reason.scaler = scaler;
    }
    count_optimizer_skips(run, updates, amp);
    amp.unknown += result.unknown;
    if (result.applied.value_or(0) + result.skipped + result.replays > 0) {
      if (result.applied) amp.applied = amp.applied.value_or(0) + *result.applied;
      amp.skipped = amp.skipped.value_or(0) + result.skipped;
      amp.replays = amp.replays.value_or(0) + result.replays;
    }
    if (!result.final_scale) continue;
    if (!amp.initial_scale) amp.initial_scale = result.initial_scale;
    amp.min_scale = std::min(amp.min_scale.value_or(*result.min_scale), *result.min_scale);
    if (updates.back().order >= latest) {
      latest = updates.back().order;
      amp.final_scale = result.final_scale;
    }
  }
  if (histories.size() > 1) count_steps_once(histories, amp);
  // A job whose loss the hook could not read may have been NaN for hours, whatever else it shows.
  if (amp.verdict == AmpVerdict::healthy && run.job.marks_pauses && !has_loss) {
    amp.verdict = AmpVerdict::unknown;
    amp.reason = {.kind = AmpReason::Kind::loss_not_seen, .steps = amp.reason.steps};
  }
  std::ranges::stable_sort(amp.overflows, {}, &OverflowEvent::step);
  if (run.ranks.size() == 1 && run.world_size == 1) {
    for (OverflowEvent& event : amp.overflows) event.rank = run.ranks.front().number;
  }
  amp.overflows = with_origins(std::move(amp.overflows), run, histories);

  add_costs(run, amp);
  return with_what_logs_say(std::move(amp), run);
}

}  // namespace ampscope
