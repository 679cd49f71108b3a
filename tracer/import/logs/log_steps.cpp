#include "tracer/import/logs/log_steps.hpp"

#include <algorithm>
#include <cmath>

#include "tracer/import/logs/log_progress.hpp"
#include "tracer/records/text.hpp"

namespace ampscope::import {
namespace {

std::int64_t overflows_in(const std::vector<Update>& updates) {
  std::int64_t count = 0;
  for (const Update& each : updates) {
    if (each.outcome == Outcome::skipped || each.outcome == Outcome::replayed)
      count = saturating_add(count, each.count);
  }
  return count;
}

/// Rank 0's Megatron prints no losses, and DeepSpeed's counter under it no values at all.
auto fullness(const ProgressAccount& account, const std::vector<Update>& updates) {
  const auto losses = std::ranges::count_if(
      account.rows, [](const Progress& row) { return row.loss || row.has_policy_loss; });
  return std::tuple(overflows_in(updates), losses, account.habits.skips != Skips::not_shown, updates.size());
}

/// By step, and by how often a restart has brought that step before.
void fill_rows(ProgressAccount& account, const ProgressAccount& other) {
  std::multimap<std::int64_t, const Progress*> by_step;
  for (const Progress& row : other.rows) by_step.emplace(*row.step, &row);
  for (Progress& row : account.rows) {
    const auto same = by_step.lower_bound(*row.step);
    if (same == by_step.end() || same->first != row.step) continue;
    row.fill_from(*same->second);
    by_step.erase(same);
  }
}

class StepSender {
 public:
  explicit StepSender(LogSteps log) : log_(std::move(log)) {}

  bool send(const std::vector<LogEvent>& events, ProcessWriter& writer) && {
    add_compilations(events);
    for (auto& [key, account] : log_.accounts) {
      const bool needs_bars = key.first.printer == Printer::transformers;
      settle_rows(account, needs_bars ? bars_near(key.first.speaker) : std::vector<Bar>(), log_.facts);
      add_pauses(account.rows, log_.pauses);
    }
    if (!log_.facts.batch_size) log_.facts.batch_size = trainers_batch_size();
    const bool has_updates = send_updates(writer);
    send_times(writer);
    // A step comes before an error that is printed on its bar's line.
    if (fullest_ != nullptr) {
      for (const LogEvent& event : progress_events(*fullest_, events)) writer.add(event);
      writer.note("log_counters_ignored",
                  "step numbers or skip counts in a log cannot be true, and are ignored",
                  fullest_->ignored_counters);
      writer.note("log_lines_merged",
                  "step lines of a very long log are merged with their neighbours, which keeps the mean time "
                  "and the highest loss",
                  fullest_->merged_lines);
    }
    for (const LogEvent& event : events) writer.add(event);
    if (log_.facts.world_size >= 1 && log_.facts.world_size < 1e7)
      writer.process().world_size = static_cast<int>(*log_.facts.world_size);
    return has_updates;
  }

 private:
  /// torch.compile says nothing until it gives up. It has compiled that many times by then.
  void add_compilations(const std::vector<LogEvent>& events) {
    const auto limit = std::ranges::find(events, EventKind::compile_limit, &LogEvent::kind);
    if (limit == events.end() || log_.accounts.empty()) return;
    std::ranges::move(compilations_in(bars_near(log_.accounts.begin()->first.first.speaker), limit->order),
                      std::back_inserter(log_.pauses));
    std::ranges::stable_sort(log_.pauses, {}, &PauseLine::line);
  }

  bool send_updates(ProcessWriter& writer) {
    const std::vector<Update> updates = fullest_updates(writer);
    for (const Update& update : updates) writer.add(update);
    writer.note("repeated_log_lines", "overflow lines repeat what another rank printed, and count once",
                log_.overflows.lines() - std::ranges::count_if(updates, [](const Update& each) {
                  return each.outcome == Outcome::skipped || each.outcome == Outcome::replayed;
                }));
    writer.note("damaged_log_lines",
                "overflow lines are cut off or garbled, and are left out in whole or in part",
                log_.overflows.damaged());
    return !updates.empty();
  }

  /// Its rates have three decimals, so that of slow steps needs the exact number of steps.
  std::optional<double> trainers_batch_size() const {
    constexpr double kRounding = 0.0005;
    if (!(log_.facts.train_samples_per_second > 0 && log_.facts.train_steps_per_second > 0 &&
          log_.facts.train_seconds > 0))
      return std::nullopt;
    const double rate = *log_.facts.train_steps_per_second;
    for (const auto& [speaker, bars] : log_.bars) {
      for (const Bar& bar : bars) {
        const double exact = static_cast<double>(bar.total) / *log_.facts.train_seconds;
        if (std::abs(exact - rate) < 1.01 * kRounding) return *log_.facts.train_samples_per_second / exact;
      }
    }
    return rate >= 50 * kRounding ? std::optional(*log_.facts.train_samples_per_second / rate) : std::nullopt;
  }

  /// A launcher marks only the first of the bars that carriage returns part.
  std::vector<Bar> bars_near(const Speaker& speaker) {
    std::vector<Bar> bars = log_.bars[{}];
    if (speaker != Speaker{}) std::ranges::copy(log_.bars[speaker], std::back_inserter(bars));
    std::ranges::sort(bars, {}, &Bar::line);
    return bars;
  }

  ProgressAccount filled(ProgressAccount account) const {
    std::map<int, const ProgressAccount*> longest;
    for (const auto& [key, other] : log_.accounts) {
      const ProgressAccount*& kept = longest[key.second];
      if (other.has_true_steps && (kept == nullptr || other.rows.size() > kept->rows.size())) kept = &other;
    }
    for (const auto& [format, other] : longest) {
      if (other != nullptr && account.has_true_steps && other->rows.front().line != account.rows.front().line)
        fill_rows(account, *other);
    }
    return account;
  }

  std::vector<Update> fullest_updates(ProcessWriter& writer) {
    std::map<Voice, std::vector<Update>> overflows = log_.overflows.overflows();
    const std::vector<Update> none;
    const std::vector<Update>* most = &none;
    for (const auto& [voice, own] : overflows) {
      if (own.size() > most->size()) most = &own;
    }
    std::optional<ProgressAccount> best;
    const std::vector<Update>* its_overflows = most;
    decltype(fullness({}, {})) best_fullness;
    for (const auto& [key, original] : log_.accounts) {
      ProgressAccount account = original;
      const std::vector<Update>* own = &overflows[key.first];
      // Megatron's counter stays at 0 when it is DeepSpeed that skips, and the Trainer has none.
      const bool counts_all = account.habits.skips != Skips::not_shown &&
                              overflows_in(updates_of(account, *own)) >= std::ssize(*most);
      if (!counts_all) {
        own = most;
        for (Progress& row : account.rows) row.skipped.reset();
      }
      const auto its_fullness = fullness(account, updates_of(account, *own));
      if (best && its_fullness <= best_fullness) continue;
      best = std::move(account);
      fullest_ = &original;
      its_overflows = own;
      best_fullness = its_fullness;
    }
    if (!best) return *most;
    if (!best->has_true_steps) {
      writer.note("log_steps_unnumbered",
                  best->habits.has_only_epochs
                      ? "lines of a log say only their epoch, so each epoch counts as one step, with no time"
                      : "lines of the Hugging Face Trainer do not say their step, so each counts as one, "
                        "from 1. Give "
                        "trainer_state.json, or keep the progress bar in the log",
                  std::ssize(best->rows));
    }
    return updates_of(filled(std::move(*best)), *its_overflows);
  }

  /// A time that the framework measured is better than one from the clock, then more lines are, and then the
  /// earlier format.
  void send_times(ProcessWriter& writer) const {
    const ProgressAccount* best = nullptr;
    std::tuple<bool, std::size_t, int> best_fullness{false, 0, 0};
    for (const auto& [key, account] : log_.accounts) {
      const std::tuple its_fullness(account.rows.back().step_seconds.has_value(),
                                    timed_steps_of(account, log_.facts).size(), -key.second);
      if (its_fullness <= best_fullness) continue;
      best = &account;
      best_fullness = its_fullness;
    }
    if (best == nullptr) return;
    const std::vector<TimedSteps> all = timed_steps_of(filled(*best), log_.facts);
    for (const TimedSteps& timed : all) writer.add(timed.steps);
    if (std::ranges::any_of(all, &TimedSteps::counts_one_device)) {
      writer.note("ranks_missing",
                  "the log does not say how many ranks the job had, so its tokens are those of one device. "
                  "Give the log from its start");
    }
  }

  LogSteps log_;
  const ProgressAccount* fullest_ = nullptr;
};

}  // namespace

bool send_steps(LogSteps steps, const std::vector<LogEvent>& events, ProcessWriter& writer) {
  return StepSender(std::move(steps)).send(events, writer);
}

}  // namespace ampscope::import
