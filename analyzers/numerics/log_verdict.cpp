#include "analyzers/numerics/log_verdict.hpp"

#include <algorithm>
#include <cmath>

#include "analyzers/base/statistics.hpp"
#include "analyzers/cross_rank/log_order.hpp"
#include "analyzers/model/thresholds.hpp"

namespace ampscope {
namespace {

using namespace thresholds;

using enum AmpReason::Kind;

struct Judgement {
  AmpVerdict verdict = AmpVerdict::unknown;
  AmpReason reason;
};

std::vector<const Log*> logs_of(const Run& run) {
  return successive_logs(run.ranks, [](const Log& log) { return log.updates.size(); });
}

std::optional<std::int64_t> last_step_in(const std::vector<Update>& updates) {
  const auto last =
      std::find_if(updates.rbegin(), updates.rend(), [](const Update& each) { return each.step; });
  return last != updates.rend() ? last->step : std::nullopt;
}

/// The worst, and of those the one that says most. Training that went on afterwards was restarted.
std::optional<Judgement> judge_aborts(const Run& run, const std::vector<Update>& history) {
  const std::vector<const Log*> logs = logs_of(run);
  std::optional<Judgement> worst;
  for (const Rank& rank : run.ranks) {
    for (const Log& log : rank.logs) {
      for (const LoggedFailure& failure : log.failures) {
        if (failure.kind > FailureKind::lowest_scale) continue;
        const bool went_on =
            std::ranges::any_of(
                log.updates, [&](const Update& each) { return each.step && each.order > failure.order; }) ||
            (failure.step && last_step_in(history) > failure.step) ||
            (std::ranges::count(logs, &log) > 0 && logs.back() != &log);
        Judgement judgement{went_on ? AmpVerdict::unstable : AmpVerdict::collapsed,
                            {.kind = failure.kind == FailureKind::not_finite ? died_of_nan : scaler_gave_up,
                             .step = failure.step}};
        if (failure.rank) judgement.reason.rank = RankNumber{*failure.rank};
        if (!worst || judgement.verdict > worst->verdict ||
            (judgement.verdict == worst->verdict && !worst->reason.rank))
          worst = judgement;
      }
    }
  }
  return worst;
}

/// Those that have a loss, the last first.
std::vector<Update> latest_losses(const std::vector<Update>& history) {
  std::vector<Update> latest;
  std::copy_if(history.rbegin(), history.rend(), std::back_inserter(latest),
               [](const Update& each) { return each.loss.has_value(); });
  return latest;
}

/// A loss that only rounds to 0 comes down gradually, and one that is 0 by design has gradients.
std::optional<Judgement> judge_zero_loss(const std::vector<Update>& history) {
  const std::vector<Update> latest = latest_losses(history);
  if (std::ssize(latest) < kLastingStreak) return std::nullopt;
  // A true norm varies. DeepSpeed puts -1 for each part that is not finite, and so prints 1 or 1.414 for
  // good.
  const std::optional<double> last_norm = latest.front().gradient_norm;
  const bool is_stuck = std::all_of(latest.begin(), latest.begin() + kLastingStreak,
                                    [&](const Update& each) { return each.gradient_norm == last_norm; });
  AmpReason reason{.kind = loss_is_zero};
  for (const Update& update : latest) {
    if (*update.loss != 0) {
      if (std::abs(*update.loss) < kSmallLoss) return std::nullopt;
      break;
    }
    const std::optional<double> norm = update.gradient_norm;
    if (norm > 0 && std::isfinite(*norm) && !(is_stuck && norm == last_norm)) break;
    ++reason.count;
    reason.step = update.step;
  }
  return reason.count >= kLastingStreak ? std::optional(Judgement{AmpVerdict::collapsed, reason})
                                        : std::nullopt;
}

/// From the first quarter's median to the last's, by more than the noise between neighbours explains.
bool has_fallen(const std::vector<double>& losses) {
  if (losses.empty() || !std::ranges::all_of(losses, [](double loss) { return std::isfinite(loss); }))
    return false;
  // A smoothed or rounded loss has next to no noise, and also drifts when nothing is learnt.
  constexpr double kLeastFall = 0.005;
  const double least = kLeastFall * std::abs(losses.front());
  const std::ptrdiff_t part = std::ssize(losses) / 4;
  if (part < 2) return losses.front() - losses.back() > least;
  std::vector<double> changes;
  for (std::size_t index = 1; index < losses.size(); ++index)
    changes.push_back(std::abs(losses[index] - losses[index - 1]));
  const double noise = kNoiseMargin * *median(std::move(changes));
  const double last = *median(std::vector(losses.end() - part, losses.end()));
  const auto fall_from_the_first = [&](std::ptrdiff_t count) {
    return *median(std::vector(losses.begin(), losses.begin() + count)) - last;
  };
  const auto is_sure = [&](std::ptrdiff_t count) {
    return fall_from_the_first(count) > std::max(least, noise / std::sqrt(static_cast<double>(count)));
  };
  // A fine-tuning's loss does nearly all its falling in the first few steps. One that rose and came part of
  // the way back has not fallen.
  const std::ptrdiff_t few = std::min(part, kLastingReadings);
  return is_sure(few) || (is_sure(part) && fall_from_the_first(few) > -noise);
}

/// Since the job last began at its first step, with new weights.
std::vector<double> losses_of_the_last_run(const std::vector<Update>& history) {
  std::vector<double> losses;
  std::optional<std::int64_t> first_step;
  for (const Update& update : history) {
    if (!update.loss) continue;
    if (!first_step) first_step = update.step;
    if (update.step && update.step == first_step) losses.clear();
    losses.push_back(*update.loss);
  }
  return losses;
}

/// What is finite and still no sign of health.
std::optional<Judgement> judge_doubts(const Run& run, const std::vector<Update>& history) {
  std::vector<double> losses;  // Since the norm became 0.
  for (const Update& update : latest_losses(history)) {
    if (update.gradient_norm != 0) break;
    losses.push_back(*update.loss);
  }
  std::ranges::reverse(losses);
  if (std::ssize(losses) >= kLastingStreak && std::abs(losses.back()) >= kSmallLoss && !has_fallen(losses))
    return Judgement{AmpVerdict::unknown, {.kind = only_losses}};
  if (last_evaluation_is_broken(run)) return Judgement{AmpVerdict::unknown, {.kind = nothing_shown}};
  return std::nullopt;
}

/// A log that shows one step in a hundred shows few overflows, however long every step has had one.
std::optional<Judgement> judge_sampled_skips(const std::vector<Update>& history) {
  AmpReason reason{.kind = logged_steps_all_skipped};
  for (auto update = history.rbegin(); update != history.rend() && update->outcome != Outcome::applied;
       ++update) {
    if (!update->step || !update->gradient_norm || std::isfinite(*update->gradient_norm)) continue;
    ++reason.count;
    reason.step = update->step;
  }
  const bool lasts =
      reason.count >= kLastingStreak &&
      static_cast<double>(*last_step_in(history)) - static_cast<double>(*reason.step) >= kSearchSteps;
  return lasts ? std::optional(Judgement{AmpVerdict::collapsed, reason}) : std::nullopt;
}

/// For a run with no overflow. A counter at 0 is no evidence, since bf16 has no scaler to move it.
std::optional<Judgement> judge_evidence(const AmpResult& amp, const std::vector<Update>& history) {
  std::vector<double> losses;
  for (const Update& update : history) {
    if (update.loss) losses.push_back(*update.loss);
  }
  const bool has_norms =
      std::ranges::any_of(history, [](const Update& each) { return each.gradient_norm.has_value(); });
  if (amp.verdict == AmpVerdict::healthy && losses.empty() && !has_norms && !(amp.final_scale > 1))
    return Judgement{AmpVerdict::unknown, {.kind = only_counters}};
  if (amp.reason.kind != outcomes_unknown || losses.empty()) return std::nullopt;
  if (has_fallen(losses) || has_fallen(losses_of_the_last_run(history)))
    return Judgement{AmpVerdict::healthy, {.kind = loss_falls, .count = std::ssize(losses)}};
  return Judgement{AmpVerdict::unknown, {.kind = only_losses}};
}

AmpResult with_judgement(AmpResult amp, const Judgement& judgement) {
  if (amp.scalers.empty()) amp.scalers.emplace_back();
  ScalerResult& worst = *std::ranges::max_element(amp.scalers, {}, &ScalerResult::verdict);
  amp.verdict = worst.verdict = judgement.verdict;
  amp.reason = worst.reason = judgement.reason;
  return amp;
}

}  // namespace

std::vector<Update> logged_history(const Run& run) {
  std::vector<Update> history;
  for (const Log* log : logs_of(run)) history.insert(history.end(), log->updates.begin(), log->updates.end());
  return history;
}

bool last_evaluation_is_broken(const Run& run) {
  bool is_broken = false;
  for (const std::vector<const Log*>& launch : logs_by_launch(run.ranks)) {
    for (const Log* log : launch) {
      for (const LogEvent& event : log->events) {
        if (event.kind == EventKind::evaluation && event.value) is_broken = !std::isfinite(*event.value);
      }
    }
  }
  return is_broken;
}

AmpResult with_what_logs_say(AmpResult amp, const Run& run) {
  const std::vector<Update> history = logged_history(run);
  if (const auto abort = judge_aborts(run, history); abort && abort->verdict >= amp.verdict) {
    // The step at which the values went bad says more than the one at which the job noticed.
    const bool began_earlier = amp.verdict == AmpVerdict::collapsed && amp.reason.kind == loss_not_finite;
    return began_earlier ? amp : with_judgement(std::move(amp), *abort);
  }
  const auto zero_loss = judge_zero_loss(history);
  if (amp.verdict == AmpVerdict::collapsed) return amp;
  if (const auto lasting = zero_loss ? zero_loss : judge_sampled_skips(history))
    return with_judgement(std::move(amp), *lasting);

  const bool has_own_updates =
      std::ranges::any_of(run.ranks, [](const Rank& rank) { return !rank.updates.empty(); });
  const auto evidence =
      has_own_updates || !amp.overflows.empty() ? std::nullopt : judge_evidence(amp, history);
  if (evidence) amp = with_judgement(std::move(amp), *evidence);
  const auto doubt =
      has_own_updates || amp.verdict != AmpVerdict::healthy ? std::nullopt : judge_doubts(run, history);
  return doubt ? with_judgement(std::move(amp), *doubt) : amp;
}

}  // namespace ampscope
