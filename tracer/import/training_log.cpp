// A log may hold the lines of several frameworks and of several ranks, all about the same steps. Each
// format on each rank gets its own account. The fullest is used, with what the others add to its steps.
#include <algorithm>
#include <cmath>
#include <map>

#include "tracer/import/json_documents.hpp"
#include "tracer/import/log_overflows.hpp"
#include "tracer/import/log_progress.hpp"
#include "tracer/import/progress_bars.hpp"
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

class LogReader {
 public:
  /// Every kind of line is offered each line here, since a progress bar and another line may share one.
  /// Returns whether the line shows that this is a training log.
  bool take(const LogLine& line) {
    last_line_ = line.number;
    facts_.take(line.text);
    take_bar(line);
    bool known = overflows_.take(line);
    known = take_progress(line) || known;
    known = take_abort(line) || known;
    return known;
  }

  void distrust_the_last_line() { overflows_.distrust(last_line_); }

  void send_to(ProcessWriter& writer) && {
    for (auto& [key, account] : accounts_) {
      remove_unnumbered_copies(account.rows);
      account.has_true_steps = number_rows(account.rows, bars_near(key.first.speaker), facts_);
      settle_rows(account);
    }
    const std::vector<Update> updates = fullest_updates(writer);
    for (const Update& update : updates) writer.add(update);
    send_times(writer);
    for (const LoggedFailure& failure : aborts_) writer.add(failure);
    if (facts_.world_size >= 1 && facts_.world_size < 1e7)
      writer.process().world_size = static_cast<int>(*facts_.world_size);

    writer.note("repeated_log_lines", "overflow lines repeat what another rank printed, and count once",
                overflows_.lines() - std::ranges::count_if(updates, [](const Update& each) {
                  return each.outcome == Outcome::skipped || each.outcome == Outcome::replayed;
                }));
    writer.note("damaged_log_lines",
                "overflow lines are cut off or garbled, and are left out in whole or in part",
                overflows_.damaged());
    if (updates.empty() && aborts_.empty())
      writer.note("quiet_log",
                  "logs show no overflow and no step. That does not prove that none was skipped");
  }

 private:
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
    for (const LoggedSteps& steps : timed_steps_of(filled(*best), facts_)) writer.add(steps);
  }

  OverflowReader overflows_;
  std::map<std::pair<Voice, int>, ProgressAccount> accounts_;  ///< By voice and format.
  std::map<Speaker, std::vector<Bar>> bars_;
  JobFacts facts_;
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
