#include "analyzers/cross_rank/logged_steps.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "analyzers/process/process_trace.hpp"
#include "tracer/records/text.hpp"

namespace ampscope {
namespace {

constexpr std::int64_t kFarthestStep = std::int64_t{1} << 53;
/// Past these, a line gives only the step that it names.
constexpr std::int64_t kMostStepsOfALine = 10'000;
constexpr std::int64_t kMostSteps = 1'000'000;

bool is_step(std::optional<std::int64_t> number) { return number > -kFarthestStep && number < kFarthestStep; }

struct Coverage {
  const Log* log = nullptr;
  std::int64_t first = kFarthestStep;
  std::int64_t last = -kFarthestStep;
};

Coverage coverage_of(const Log& log) {
  Coverage coverage{&log};
  for (const Update& update : log.updates) {
    if (!is_step(update.step)) continue;
    coverage.first = std::min(coverage.first, *update.step);
    coverage.last = std::max(coverage.last, *update.step);
  }
  return coverage;
}

std::map<std::int64_t, double> losses_of(const Log& log) {
  std::map<std::int64_t, double> losses;
  for (const Update& update : log.updates) {
    if (is_step(update.step) && update.loss) losses[*update.step] = *update.loss;
  }
  return losses;
}

/// The number of steps that both logs show, with losses of which `holds` is true.
std::int64_t steps_where(const Log& left, const Log& right, bool (*holds)(double, double)) {
  const std::map<std::int64_t, double> others = losses_of(right);
  return std::ranges::count_if(losses_of(left), [&](const auto& each) {
    const auto other = others.find(each.first);
    return other != others.end() && holds(each.second, other->second);
  });
}

/// Whether `later` begins in the middle of `earlier` and has other losses, as after a rollback.
bool repeats_steps(const Coverage& later, const Coverage& earlier) {
  if (later.first == earlier.first) return false;
  const std::map<std::int64_t, double> losses = losses_of(*later.log);
  const std::int64_t interval =
      losses.size() > 1 ? std::next(losses.begin())->first - losses.begin()->first : kFarthestStep;
  return later.first - interval > earlier.first &&
         steps_where(*later.log, *earlier.log, [](double left, double right) {
           return std::isfinite(left) != std::isfinite(right) ||
                  std::abs(left - right) > 1e-3 * (1 + std::abs(right));
         }) > 0;
}

/// Ranks share their weights, so a loss that stays NaN in only one of two logs shows two starts of a job.
bool broke_alone(const Log& log, const Log& other) {
  constexpr std::int64_t kLasting = 3;
  const auto is_broken = [](const Update& each) { return each.loss && !std::isfinite(*each.loss); };
  return log.process.rank_source == RankSource::order && std::ranges::any_of(log.updates, is_broken) &&
         steps_where(log, other, [](double own, double others) {
           return !std::isfinite(own) && std::isfinite(others);
         }) >= kLasting;
}

/// A log's reader gives the pauses within a line's steps as settings.
SettingTexts take_pauses(std::vector<Rank>& ranks) {
  const auto is_pause = [](const auto& setting) { return setting.first.starts_with("logged_pause."); };
  SettingTexts pauses;
  for (Rank& rank : ranks) {
    std::ranges::copy_if(rank.config, std::inserter(pauses, pauses.end()), is_pause);
    std::erase_if(rank.config, is_pause);
  }
  return pauses;
}

/// Takes them out of the line's mean time.
TimeBy<Pause> separate_pauses_of(LoggedSteps& line, const SettingTexts& all) {
  TimeBy<Pause> pauses;
  for (const Pause pause : {Pause::checkpoint, Pause::evaluation}) {
    const auto found = all.find(fmt::format("logged_pause.{}.{}.{}", name_of(pause), line.step, line.order));
    const Nanoseconds time = found != all.end() ? parse_number<Nanoseconds>(found->second).value_or(0) : 0;
    if (time <= 0 || time > kDay || time / line.count >= line.step_time) continue;
    pauses[pause] = time;
    line.step_time -= time / line.count;
  }
  return pauses;
}

/// A mean that is above both its neighbours' is more likely one pause than a change of pace.
Nanoseconds usual_time(const std::vector<LoggedSteps>& lines, std::size_t index) {
  const Nanoseconds own = lines[index].step_time;
  const Nanoseconds beside = std::max(index > 0 ? lines[index - 1].step_time : 0,
                                      index + 1 < lines.size() ? lines[index + 1].step_time : 0);
  return beside > 0 && own > beside + beside / 20 ? beside : own;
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
      line.count = std::min(line.count, lines.empty() ? kFarthestStep : line.step - lines.back().step);
      lines.push_back(line);
    }
  }
  return lines;
}

Usage usage_of(const LoggedSteps& line, std::int64_t step) {
  const auto possible = [](auto value, auto most) {
    return value >= 0 && value <= most ? value : std::nullopt;
  };
  return {.step = step,
          .samples = possible(line.samples, kFarthestStep),
          .tokens = possible(line.tokens, kFarthestStep),
          .flops = possible(line.flops, 1e30),
          .peak_memory = possible(line.peak_memory, kFarthestStep)};
}

class StepMaker {
 public:
  explicit StepMaker(QualityNotes& notes) : notes_(notes) {}

  void add_times(std::vector<LoggedSteps> lines, const SettingTexts& all_pauses) {
    std::vector<TimeBy<Pause>> pauses;
    pauses.reserve(lines.size());
    for (LoggedSteps& line : lines) pauses.push_back(separate_pauses_of(line, all_pauses));
    constexpr Nanoseconds kLongestRun = 3660 * kDay;
    Nanoseconds total = 0;
    for (std::size_t index = 0; index < lines.size() && total < kLongestRun; ++index) {
      const LoggedSteps& line = lines[index];
      const bool fits = line.count <= kMostStepsOfALine && std::ssize(steps_) + line.count <= kMostSteps;
      const std::int64_t count = fits ? line.count : 1;
      notes_.add("log_steps_left_out", line.count - count);
      notes_.add("log_steps_averaged", line.count > 1 ? count : 0);
      const Nanoseconds usual = usual_time(lines, index);
      // Warm-up comes first, and a checkpoint or an evaluation anywhere.
      const std::int64_t slow_step = index == 0 ? line.step - count + 1 : line.step;
      for (std::int64_t number = line.step - count + 1; number <= line.step; ++number) {
        const Nanoseconds time = usual + (number == slow_step ? (line.step_time - usual) * count : 0);
        steps_[number] = {time, {.number = number}, usage_of(line, number)};
        total += time;
      }
      // A job mostly pauses just after a step that it logs.
      Entry& paused = steps_[line.step - count + 1];
      paused.pauses = pauses[index];
      paused.time += paused.pauses.total();
      total += paused.pauses.total();
    }
  }

  /// A line does not say which of its steps were skipped. They are taken to be its first.
  void add_outcomes(const std::vector<Update>& updates) {
    std::size_t first = 0;
    std::optional<std::int64_t> previous;
    for (std::size_t index = 0; index < updates.size(); ++index) {
      const Update& update = updates[index];
      const bool ends_a_line = index + 1 == updates.size() || updates[index + 1].order != update.order;
      // One that has the scale that it tried is an overflow's own line, and no progress line.
      if (!is_step(update.step) || update.scale || !ends_a_line) continue;
      add_values(update);
      const std::int64_t after = previous < update.step && previous ? *previous : -kFarthestStep;
      std::int64_t number = *update.step;
      for (std::size_t each = index + 1; each-- > first && number > after;) {
        if (updates[each].outcome == Outcome::replayed) continue;
        const std::int64_t until = number;
        number = std::max(after, number - updates[each].count);
        for (auto step = steps_.upper_bound(number); step != steps_.end() && step->first <= until; ++step)
          step->second.step.outcome = updates[each].outcome;
      }
      first = index + 1;
      previous = update.step;
    }
  }

  void give_to(Rank& rank) const {
    const bool has_pauses =
        std::ranges::any_of(steps_, [](const auto& each) { return each.second.pauses.total() > 0; });
    Nanoseconds now = 0;
    for (const auto& [number, entry] : steps_) {
      Step& step = rank.steps.emplace_back(entry.step);
      step.time = step.host = {now, now + entry.time};
      step.cut_short = entry.time == 0;
      rank.usage.push_back(entry.usage);
      if (has_pauses) rank.pauses.steps.push_back(entry.pauses);
      now += entry.time;
    }
    if (!steps_.empty()) rank.step_source = StepSource::log;
  }

 private:
  struct Entry {
    Nanoseconds time = 0;
    Step step;
    Usage usage;
    TimeBy<Pause> pauses;
  };

  void add_values(const Update& update) {
    if (!update.loss && !update.gradient_norm && !steps_.contains(*update.step)) return;
    Step& step = steps_[*update.step].step;
    step.number = *update.step;
    step.loss = update.loss;
    step.loss_scale = update.next_scale;
  }

  QualityNotes& notes_;
  std::map<std::int64_t, Entry> steps_;
};

}  // namespace

std::vector<const Log*> successive_logs(std::span<const Rank> ranks, std::size_t (*weight)(const Log&)) {
  std::vector<Coverage> all;
  for (const Rank& rank : ranks) {
    for (const Log& log : rank.logs) {
      if (const Coverage coverage = coverage_of(log); coverage.first <= coverage.last)
        all.push_back(coverage);
    }
  }
  std::ranges::stable_sort(all, {}, &Coverage::first);
  std::vector<Coverage> kept;
  for (const Coverage& each : all) {
    // Logs of one start may begin a little apart, as they are printed at different intervals.
    const bool is_later =
        kept.empty() || each.first > kept.back().first + (kept.back().last - kept.back().first) / 4;
    if (kept.empty() || (is_later && each.last > kept.back().last) || repeats_steps(each, kept.back())) {
      kept.push_back(each);
    } else if (broke_alone(*each.log, *kept.back().log)) {
      // Of two starts from one checkpoint, the one that came further is taken to be the later.
      kept.insert(each.last < kept.back().last ? std::prev(kept.end()) : kept.end(), each);
    } else if (broke_alone(*kept.back().log, *each.log)) {
      kept.insert(each.last > kept.back().last ? kept.end() : std::prev(kept.end()), each);
    } else if (!is_later && weight(*each.log) > weight(*kept.back().log)) {
      kept.back() = each;
    }
  }
  std::vector<const Log*> logs(kept.size());
  std::ranges::transform(kept, logs.begin(), &Coverage::log);
  return logs;
}

std::vector<Rank> with_logged_steps(std::vector<Rank> ranks, QualityNotes& notes) {
  const SettingTexts pauses = take_pauses(ranks);
  if (ranks.empty() || std::ranges::any_of(ranks, [](const Rank& rank) { return rank.traced.has_value(); }))
    return ranks;
  StepMaker maker(notes);
  const std::vector<LoggedSteps> lines =
      timed_lines(successive_logs(ranks, [](const Log& log) { return log.timed_steps.size(); }), notes);
  maker.add_times(lines, pauses);
  for (const Log* log : successive_logs(ranks, [](const Log& each) { return each.updates.size(); }))
    maker.add_outcomes(log->updates);
  maker.give_to(ranks.front());

  const auto is_like_first = [&lines](const LoggedSteps& line) {
    return line.samples == lines.front().samples;
  };
  if (!lines.empty() && lines.front().samples && std::ranges::all_of(lines, is_like_first))
    ranks.front().config.try_emplace("samples_per_step", std::to_string(*lines.front().samples));
  return ranks;
}

}  // namespace ampscope
