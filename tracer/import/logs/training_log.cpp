// A log may hold the lines of several frameworks and of several ranks, all about the same steps. Each
// format on each rank gets its own account. The fullest is used, with what the others add to its steps.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "tracer/import/io/json_documents.hpp"
#include "tracer/import/logs/log_overflows.hpp"
#include "tracer/import/logs/log_progress.hpp"
#include "tracer/import/logs/progress_bars.hpp"
#include "tracer/import/readers.hpp"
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
  const auto losses =
      std::ranges::count_if(account.rows, [](const Progress& row) { return row.loss.has_value(); });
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

/// The errors that training did not outlive.
class LastErrors {
 public:
  /// Returns whether the line shows that a Python job failed.
  bool take(const LogLine& line) {
    // Python prints these and goes on.
    static const RE2 kHarmless(
        R"(Exception ignored|Exception in thread|--- Logging error|\b[WIV]\d{4} .*Traceback)");
    static const RE2 kChain("During handling of the above|was the direct cause of the following");
    static const RE2 kRootCause(R"(\brank +: (\d{1,6}) \(local_rank)");
    if (find(line.whole, kHarmless)) harmless_at_ = line.number;
    if (line.whole.ends_with("Traceback (most recent call last):")) {
      const bool counts = !harmless_at_ || line.number - *harmless_at_ > 1;
      open_tracebacks_ += counts ? 1 : 0;
      return counts && contains(line.whole, "[rank");
    }
    if (!errors_.empty() && find(line.text, kChain)) {
      const auto handled = std::find_if(errors_.rbegin(), errors_.rend(), [&line](const ErrorLine& each) {
        return each.rank == line.speaker.rank && !each.ending.exception.empty();
      });
      if (handled != errors_.rend()) errors_.erase(std::prev(handled.base()));
    }
    // torchrun's summary names the first failure last.
    if (int rank = 0; !errors_.empty() && find(line.whole, kRootCause, &rank)) root_cause_ = rank;
    std::optional<ErrorLine> error = open_tracebacks_ > 0 ? exception_in(line) : std::nullopt;
    open_tracebacks_ -= error ? 1 : 0;
    if (!error) error = exit_status_in(line);
    if (error) errors_.push_back(*error);
    return error && contains(line.whole, "(exitcode:");
  }

  void take_progress(std::int64_t line) {
    // A process that has raised flushes its standard output as it exits, before its launcher speaks.
    constexpr std::int64_t kMostBufferedLines = 100;
    const bool was_restarted =
        std::ranges::any_of(errors_, [](const ErrorLine& each) { return each.ending.exception.empty(); });
    std::erase_if(errors_, [&](const ErrorLine& each) {
      return was_restarted || line - each.line > kMostBufferedLines;
    });
    last_progress_ = line;
    open_tracebacks_ = 0;
    root_cause_.reset();
  }

  /// The first error that is a rank's own. Returns whether there was any.
  bool send_to(ProcessWriter& writer) && {
    if (std::ranges::none_of(errors_, [](const ErrorLine& each) { return each.ending.exit_code == 1; }))
      std::erase_if(errors_, [this](const ErrorLine& each) { return each.line < last_progress_; });
    if (errors_.empty()) return false;
    const ErrorLine& first = *std::ranges::min_element(errors_, {}, &ErrorLine::weight);
    writer.add(first.ending);
    const std::optional<int> rank = first.rank ? first.rank : root_cause_;
    if (!rank) return true;
    const auto type = [](const ErrorLine& each) {
      return each.ending.exception.substr(0, each.ending.exception.find(':'));
    };
    std::set<int> alike{*rank};
    for (const ErrorLine& each : errors_) {
      if (each.rank && each.weight == first.weight && type(each) == type(first)) alike.insert(*each.rank);
    }
    writer.add(Setting{.key = "failed_rank", .value = std::to_string(*rank)});
    writer.add(Setting{.key = "failed_ranks", .value = fmt::to_string(fmt::join(alike, " "))});
    return true;
  }

 private:
  std::vector<ErrorLine> errors_;
  std::int64_t open_tracebacks_ = 0;
  std::optional<std::int64_t> harmless_at_;
  std::optional<int> root_cause_;
  std::int64_t last_progress_ = 0;
};

/// with_logged_steps() takes the pauses out of the settings again.
void send_steps(const TimedSteps& timed, ProcessWriter& writer) {
  writer.add(timed.steps);
  for (const auto& [name, seconds] :
       {std::pair("checkpoint", timed.checkpoint_seconds), {"evaluation", timed.evaluation_seconds}}) {
    if (seconds <= 0) continue;
    writer.add(Setting{.key = fmt::format("logged_pause.{}.{}.{}", name, timed.steps.step, timed.steps.order),
                       .value = std::to_string(std::llround(seconds * 1e9))});
  }
}

class LogReader {
 public:
  /// Every kind of line is offered each line here, since a progress bar and another line may share one.
  /// Returns whether the line shows that this is a training log.
  bool take(const LogLine& line) {
    last_line_ = line.number;
    facts_.take(line.text);
    take_bar(line);
    if (const auto pause = pause_in(line)) pauses_.push_back(*pause);
    bool known = overflows_.take(line);
    if (known || contains(line.text, "train_steps_per_second")) errors_.take_progress(line.number);
    known = take_progress(line) || known;
    known = take_abort(line) || known;
    known = errors_.take(line) || known;
    return known;
  }

  void distrust_the_last_line() { overflows_.distrust(last_line_); }

  void send_to(ProcessWriter& writer) && {
    for (auto& [key, account] : accounts_) {
      remove_unnumbered_copies(account.rows);
      account.has_true_steps = number_rows(account.rows, bars_near(key.first.speaker), facts_);
      settle_rows(account);
      add_pauses(account.rows, pauses_);
    }
    if (!facts_.batch_size) facts_.batch_size = trainers_batch_size();
    const std::vector<Update> updates = fullest_updates(writer);
    for (const Update& update : updates) writer.add(update);
    send_times(writer);
    for (const LoggedFailure& failure : aborts_) writer.add(failure);
    const bool has_failed = send_ending(updates, writer);
    if (facts_.last_evaluation_loss && !std::isfinite(*facts_.last_evaluation_loss))
      writer.add(Setting{.key = "last_evaluation_loss", .value = "not finite"});
    if (facts_.world_size >= 1 && facts_.world_size < 1e7)
      writer.process().world_size = static_cast<int>(*facts_.world_size);

    writer.note("repeated_log_lines", "overflow lines repeat what another rank printed, and count once",
                overflows_.lines() - std::ranges::count_if(updates, [](const Update& each) {
                  return each.outcome == Outcome::skipped || each.outcome == Outcome::replayed;
                }));
    writer.note("damaged_log_lines",
                "overflow lines are cut off or garbled, and are left out in whole or in part",
                overflows_.damaged());
    if (updates.empty() && aborts_.empty() && !has_failed)
      writer.note("quiet_log",
                  "logs show no overflow and no step. That does not prove that none was skipped");
  }

 private:
  /// A job that ended itself over a NaN has its verdict, which says more.
  bool send_ending(const std::vector<Update>& updates, ProcessWriter& writer) {
    if (!aborts_.empty() && aborts_.back().order > last_progress_line_) return false;
    if (!std::move(errors_).send_to(writer)) return false;
    if (!updates.empty() && updates.back().step)
      writer.add(Setting{.key = "failed_after_step", .value = std::to_string(*updates.back().step)});
    return true;
  }

  /// Its rates have three decimals, so that of slow steps needs the exact number of steps.
  std::optional<double> trainers_batch_size() const {
    constexpr double kRounding = 0.0005;
    if (!(facts_.train_samples_per_second > 0 && facts_.train_steps_per_second > 0 &&
          facts_.train_seconds > 0))
      return std::nullopt;
    const double rate = *facts_.train_steps_per_second;
    for (const auto& [speaker, bars] : bars_) {
      for (const Bar& bar : bars) {
        const double exact = static_cast<double>(bar.total) / *facts_.train_seconds;
        if (std::abs(exact - rate) < 1.01 * kRounding) return *facts_.train_samples_per_second / exact;
      }
    }
    return rate >= 50 * kRounding ? std::optional(*facts_.train_samples_per_second / rate) : std::nullopt;
  }

  void take_bar(const LogLine& line) {
    std::optional<Bar> bar = bar_in(line.text);
    if (!bar || bar->has_title) return;
    bar->line = line.number;
    bars_[line.speaker].push_back(*bar);
  }

  bool take_progress(const LogLine& line) {
    const std::optional<ProgressLine> found = progress_in(line);
    if (!found) return false;
    ProgressAccount& account =
        accounts_[{voice_of(found->printer, line.speaker, found->progress.rank), found->format}];
    account.habits = found->habits;
    // A bar is drawn once more as its process exits.
    if (account.rows.empty() || !found->progress.step || account.rows.back().step != found->progress.step)
      errors_.take_progress(line.number);
    account.rows.push_back(found->progress);
    last_progress_line_ = line.number;
    return true;
  }

  /// Each rank tells of it, and some more than once. The first stands, with what the others add.
  bool take_abort(const LogLine& line) {
    const std::optional<LoggedFailure> found = abort_in(line);
    if (!found) return false;
    if (aborts_.empty() || aborts_.back().order < last_progress_line_) aborts_.push_back(*found);
    LoggedFailure& kept = aborts_.back();
    if (!kept.rank) kept.rank = found->rank;
    if (!kept.step) kept.step = found->step;
    return true;
  }

  /// A launcher marks only the first of the bars that carriage returns part.
  std::vector<Bar> bars_near(const Speaker& speaker) {
    std::vector<Bar> bars = bars_[{}];
    if (speaker != Speaker{}) std::ranges::copy(bars_[speaker], std::back_inserter(bars));
    std::ranges::sort(bars, {}, &Bar::line);
    return bars;
  }

  ProgressAccount filled(ProgressAccount account) const {
    std::map<int, const ProgressAccount*> longest;
    for (const auto& [key, other] : accounts_) {
      const ProgressAccount*& kept = longest[key.second];
      if (other.has_true_steps && (kept == nullptr || other.rows.size() > kept->rows.size())) kept = &other;
    }
    for (const auto& [format, other] : longest) {
      if (other != nullptr && account.has_true_steps) fill_rows(account, *other);
    }
    return account;
  }

  std::vector<Update> fullest_updates(ProcessWriter& writer) const {
    std::map<Voice, std::vector<Update>> overflows = overflows_.overflows();
    const std::vector<Update> none;
    const std::vector<Update>* most = &none;
    for (const auto& [voice, own] : overflows) {
      if (own.size() > most->size()) most = &own;
    }
    std::optional<ProgressAccount> best;
    const std::vector<Update>* its_overflows = most;
    decltype(fullness({}, {})) best_fullness;
    for (const auto& [key, original] : accounts_) {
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
      its_overflows = own;
      best_fullness = its_fullness;
    }
    if (!best) return *most;
    if (!best->has_true_steps) {
      writer.note(
          "log_steps_unnumbered",
          "lines of the Hugging Face Trainer do not say their step, so each counts as one, from 1. Give "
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
    for (const auto& [key, account] : accounts_) {
      const std::tuple its_fullness(account.rows.back().step_seconds.has_value(),
                                    timed_steps_of(account, facts_).size(), -key.second);
      if (its_fullness <= best_fullness) continue;
      best = &account;
      best_fullness = its_fullness;
    }
    if (best == nullptr) return;
    const std::vector<TimedSteps> all = timed_steps_of(filled(*best), facts_);
    for (const TimedSteps& timed : all) send_steps(timed, writer);
    if (std::ranges::any_of(all, &TimedSteps::counts_one_device)) {
      writer.note("ranks_missing",
                  "the log does not say how many ranks the job had, so its tokens are those of one device. "
                  "Give the log from its start");
    }
  }

  OverflowReader overflows_;
  std::map<std::pair<Voice, int>, ProgressAccount> accounts_;  ///< By voice and format.
  std::map<Speaker, std::vector<Bar>> bars_;
  JobFacts facts_;
  std::vector<PauseLine> pauses_;
  LastErrors errors_;
  std::vector<LoggedFailure> aborts_;
  std::int64_t last_line_ = 0;
  std::int64_t last_progress_line_ = 0;
};

void finish(LogReader reader, const Input& input, const ByteStream& stream, Sink& sink) {
  ProcessWriter writer(sink, input.process);
  std::move(reader).send_to(writer);
  note_if_cut_off(stream, writer);
  take_rank_from_path(input.process.source, writer);
  writer.finish();
}

}  // namespace

bool is_training_log_line(const LogLine& line) { return LogReader().take(line); }

void read_training_log(const Input& input, const ReadContext& context) {
  ByteStream stream(input.path, context.progress);
  LogReader reader;
  if (for_each_log_line(stream, [&reader](const LogLine& line) { reader.take(line); }))
    reader.distrust_the_last_line();
  finish(std::move(reader), input, stream, context.sink);
}

bool is_trainer_state(const Probe& file) {
  return begins_with(file.head, '{') && contains(file.head, "\"log_history\"") &&
         contains(file.head, "\"global_step\"");
}

/// Python writes NaN into it, which JSON parsers refuse. Each entry is read as the line that it would print.
void read_trainer_state(const Input& input, const ReadContext& context) {
  ByteStream stream(input.path, context.progress);
  std::string text = read_document(stream);
  std::ranges::replace_if(text, [](char c) { return c == '\n' || c == '\r'; }, ' ');
  LogReader reader;
  std::int64_t number = 0;
  const bool is_whole = for_each_element(text, "log_history", [&](std::string_view entry) {
    reader.take({.text = entry, .whole = entry, .number = ++number});
  });
  if (!is_whole) stream.mark_cut_off();
  finish(std::move(reader), input, stream, context.sink);
}

}  // namespace ampscope::import
