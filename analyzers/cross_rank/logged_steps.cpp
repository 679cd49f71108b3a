#include "analyzers/cross_rank/logged_steps.hpp"

#include <algorithm>
#include <cmath>

#include "analyzers/base/statistics.hpp"
#include "analyzers/cross_rank/log_order.hpp"
#include "analyzers/process/process_trace.hpp"

namespace ampscope {
namespace {

/// Past this, a line gives only the step that it names.
constexpr std::int64_t kMostStepsOfALine = 10'000;

/// Each step takes memory. Of a run with too many, every line gives the same share of its steps, so that the
/// medians and the shares are still those of the whole run.
double share_to_keep(const std::vector<LoggedSteps>& lines) {
  constexpr double kMostSteps = 1'000'000;
  constexpr double kSample = 400'000;
  double steps = 0;
  for (const LoggedSteps& line : lines)
    steps += line.count <= kMostStepsOfALine ? static_cast<double>(line.count) : 1;
  return steps <= kMostSteps ? 1 : kSample / steps;
}

/// A mean that is above both its neighbours' is more likely one pause than a change of pace.
Nanoseconds usual_time(const std::vector<LoggedSteps>& lines, std::size_t index) {
  const Nanoseconds own = lines[index].step_time;
  const Nanoseconds beside = std::max(index > 0 ? lines[index - 1].step_time : 0,
                                      index + 1 < lines.size() ? lines[index + 1].step_time : 0);
  return beside > 0 && own > beside + beside / 20 ? beside : own;
}

/// Takes the pauses out of the line's mean time. One that the log only names gets what the line has in
/// excess.
TimeBy<Pause> separate_pauses(std::vector<LoggedSteps>& lines, std::size_t index) {
  LoggedSteps& line = lines[index];
  const std::optional<Nanoseconds> retries =
      line.allocator_retries > 0 ? std::optional<Nanoseconds>(0) : std::nullopt;
  const std::array stated{
      std::pair(Pause::evaluation, line.evaluation), std::pair(Pause::checkpoint, line.checkpoint),
      std::pair(Pause::compilation, line.compilation), std::pair(Pause::allocator, retries)};
  TimeBy<Pause> pauses;
  const auto take = [&](Pause pause, Nanoseconds time) {
    if (time <= 0 || time > kDay || time / line.count >= line.step_time) return;
    pauses[pause] = time;
    line.step_time -= time / line.count;
  };
  for (const auto& [pause, time] : stated) take(pause, time.value_or(0));
  for (const auto& [pause, time] : stated) {
    if (time == 0 && line.count <= kMostStepsOfALine)
      take(pause, (line.step_time - usual_time(lines, index)) * line.count);
  }
  return pauses;
}

/// The lines that stand, by step. A restart replaces those of the steps that it repeats.
std::vector<LoggedSteps> timed_lines(const std::vector<const Log*>& logs, QualityNotes& notes) {
  std::vector<LoggedSteps> lines;
  for (const Log* log : logs) {
    std::vector<LoggedSteps> own = log->timed_steps;
    std::ranges::stable_sort(own, {}, &LoggedSteps::order);
    for (LoggedSteps line : own) {
      if (!is_step(line.step) || line.count < 1 || line.step_time <= 0 || line.step_time > kDay) continue;
      for (; !lines.empty() && lines.back().step >= line.step; lines.pop_back())
        notes.add("log_lines_superseded");
      line.count = std::min(line.count, lines.empty() ? kLargestStep : line.step - lines.back().step);
      lines.push_back(line);
    }
  }
  return lines;
}

Usage usage_of(const LoggedSteps& line, std::int64_t step) {
  const auto possible = [](auto value, auto most) {
    return value >= 0 && value <= most ? value : std::nullopt;
  };
  return {
      .step = step,
      .samples = possible(line.samples, kLargestStep),
      .tokens = possible(line.tokens, kLargestStep),
      .flops = possible(line.flops, 1e30),
      .peak_memory = possible(line.peak_memory, kLargestStep),
      .allocator_retries = step == line.step ? possible(line.allocator_retries, kLargestStep) : std::nullopt};
}

/// Logs that name their ranks are meant to cover the same steps. Others may be of separate runs.
void note_unused_logs(const std::vector<Rank>& ranks, const std::vector<const Log*>& timed,
                      const std::vector<const Log*>& counted, QualityNotes& notes) {
  const auto has_step = [](const Update& each) { return each.step.has_value(); };
  for (const Rank& rank : ranks) {
    for (const Log& log : rank.logs) {
      if (log.process.rank_source != RankSource::order || std::ranges::none_of(log.updates, has_step) ||
          std::ranges::count(timed, &log) + std::ranges::count(counted, &log) > 0)
        continue;
      notes.add("logs_left_out", 1,
                "logs, such as " + log.process.source +
                    ", cover the same steps as another log, and their steps are not used. Give separate runs "
                    "to `ampscope compare`");
    }
  }
}

class StepMaker {
 public:
  explicit StepMaker(QualityNotes& notes) : notes_(notes) {}

  void add_times(std::vector<LoggedSteps> timed) {
    lines_ = std::move(timed);
    const std::vector<LoggedSteps>& lines = lines_;
    pauses_.reserve(lines.size());
    for (std::size_t index = 0; index < lines.size(); ++index)
      pauses_.push_back(separate_pauses(lines_, index));
    constexpr Nanoseconds kLongestRun = 3660 * kDay;
    const double kept = share_to_keep(lines);
    Nanoseconds total = 0;
    for (std::size_t index = 0; index < lines.size() && total < kLongestRun; ++index) {
      const LoggedSteps& line = lines[index];
      const std::int64_t count =
          line.count <= kMostStepsOfALine ? std::max<std::int64_t>(1, scaled_by(line.count, kept)) : 1;
      for (Nanoseconds& pause : pauses_[index].times) pause = scaled_by(pause, share(count, line.count));
      notes_.add("log_steps_left_out", line.count - count);
      notes_.add("log_steps_averaged", line.count > 1 ? count : 0);
      const Nanoseconds usual = usual_time(lines, index);
      // Warm-up comes first, and a checkpoint or an evaluation anywhere.
      const std::int64_t slow_step = index == 0 ? line.step - count + 1 : line.step;
      for (std::int64_t number = line.step - count + 1; number <= line.step; ++number) {
        const Nanoseconds time = usual + (number == slow_step ? (line.step_time - usual) * count : 0);
        steps_.push_back({.number = number, .time = time, .line = &line});
        total += time;
      }
      // A job mostly pauses just after a step that it logs.
      Entry& paused = *(steps_.end() - count);
      paused.pauses = &pauses_[index];
      paused.time += pauses_[index].total();
      total += pauses_[index].total();
    }
  }

  /// Steps that have a loss or a norm, and no time.
  void add_untimed(const std::vector<Update>& updates) {
    const auto timed = std::ssize(steps_);
    for (const Update& update : updates) {
      if (is_step(update.step) && (update.loss || update.gradient_norm) &&
          !std::ranges::binary_search(steps_.begin(), steps_.begin() + timed, *update.step, {},
                                      &Entry::number))
        steps_.push_back({.number = *update.step});
    }
    if (std::ssize(steps_) == timed) return;
    std::ranges::sort(steps_, {}, &Entry::number);
    steps_.erase(std::ranges::unique(steps_, {}, &Entry::number).begin(), steps_.end());
  }

  /// A line does not say which of its steps were skipped. They are taken to be its first.
  void add_outcomes(const std::vector<Update>& updates) {
    add_untimed(updates);
    std::size_t first = 0;
    std::optional<std::int64_t> previous;
    for (std::size_t index = 0; index < updates.size(); ++index) {
      const Update& update = updates[index];
      const bool ends_a_line = index + 1 == updates.size() || updates[index + 1].order != update.order;
      // One that has the scale that it tried is an overflow's own line, and no progress line.
      if (!is_step(update.step) || update.scale || !ends_a_line) continue;
      add_values(update);
      const std::int64_t after = previous < update.step && previous ? *previous : -kLargestStep;
      std::int64_t number = *update.step;
      for (std::size_t each = index + 1; each-- > first && number > after;) {
        if (updates[each].outcome == Outcome::replayed) continue;
        const std::int64_t until = number;
        number = std::max(after, number - updates[each].count);
        for (auto step = std::ranges::upper_bound(steps_, number, {}, &Entry::number);
             step != steps_.end() && step->number <= until; ++step)
          step->outcome = updates[each].outcome;
      }
      first = index + 1;
      previous = update.step;
    }
  }

  void give_to(Rank& rank) const {
    const bool has_pauses = std::ranges::any_of(pauses_, [](const auto& each) { return each.total() > 0; });
    rank.steps.reserve(steps_.size());
    rank.usage.reserve(steps_.size());
    Nanoseconds now = 0;
    for (const Entry& entry : steps_) {
      const Interval time{now, now + entry.time};
      const Update* const values = entry.values;
      rank.steps.push_back({.number = entry.number,
                            .time = time,
                            .host = time,
                            .cut_short = entry.time == 0,
                            .outcome = entry.outcome,
                            .loss_scale = values != nullptr ? values->next_scale : std::nullopt,
                            .loss = values != nullptr ? values->loss : std::nullopt,
                            .learning_rate = values != nullptr ? values->learning_rate : std::nullopt});
      rank.usage.push_back(entry.line != nullptr ? usage_of(*entry.line, entry.number) : Usage());
      if (has_pauses) rank.pauses.steps.push_back(entry.pauses != nullptr ? *entry.pauses : TimeBy<Pause>());
      now = time.end;
    }
    if (!steps_.empty()) rank.step_source = StepSource::log;
  }

 private:
  /// There may be a million, so each only points to its values.
  struct Entry {
    std::int64_t number = 0;
    Nanoseconds time = 0;
    Outcome outcome = Outcome::unknown;
    const LoggedSteps* line = nullptr;
    const TimeBy<Pause>* pauses = nullptr;
    const Update* values = nullptr;
  };

  void add_values(const Update& update) {
    const auto step = std::ranges::lower_bound(steps_, *update.step, {}, &Entry::number);
    if (step != steps_.end() && step->number == update.step) step->values = &update;
  }

  QualityNotes& notes_;
  std::vector<LoggedSteps> lines_;
  std::vector<TimeBy<Pause>> pauses_;  ///< Beside `lines_`.
  std::vector<Entry> steps_;           ///< By number.
};

}  // namespace

std::vector<LoggedSteps> add_logged_steps(std::vector<Rank>& ranks, QualityNotes& notes) {
  if (ranks.empty() || std::ranges::any_of(ranks, [](const Rank& rank) { return rank.traced.has_value(); }))
    return {};
  const auto timed = successive_logs(ranks, [](const Log& log) { return log.timed_steps.size(); });
  const auto counted = successive_logs(ranks, [](const Log& log) { return log.updates.size(); });
  note_unused_logs(ranks, timed, counted, notes);
  StepMaker maker(notes);
  std::vector<LoggedSteps> lines = timed_lines(timed, notes);
  maker.add_times(lines);
  for (const Log* log : counted) maker.add_outcomes(log->updates);
  maker.give_to(ranks.front());

  const auto is_like_first = [&lines](const LoggedSteps& line) {
    return line.samples == lines.front().samples;
  };
  if (!lines.empty() && lines.front().samples && std::ranges::all_of(lines, is_like_first))
    ranks.front().config.try_emplace("samples_per_step", std::to_string(*lines.front().samples));
  return lines;
}

}  // namespace ampscope
