#include "tracer/import/logs/progress_bars.hpp"

#include <algorithm>
#include <cmath>
#include <map>

#include "tracer/records/text.hpp"

namespace ampscope::import {
namespace {

/// Evaluations have bars too. Training's is the one that has run longest, and of those the first.
std::vector<Bar> training_bars(std::vector<Bar> bars) {
  if (bars.empty()) return bars;
  const std::int64_t total = std::ranges::max_element(bars, {}, &Bar::seconds)->total;
  std::erase_if(bars, [total](const Bar& bar) { return bar.total != total; });
  return bars;
}

/// The Trainer logs at the multiples of `logging_steps`, and perhaps at the first step and the last.
bool are_logging_steps(const std::vector<const Bar*>& beside) {
  std::map<std::int64_t, std::int64_t> gaps;
  for (std::size_t index = 1; index < beside.size(); ++index)
    ++gaps[beside[index]->done - beside[index - 1]->done];
  if (gaps.empty()) return beside.front()->done > 0;
  const std::int64_t gap = std::ranges::max_element(gaps, {}, [](auto& each) { return each.second; })->first;
  return gap > 0 && !gaps.contains(0) && std::ranges::all_of(beside, [gap](const Bar* bar) {
           return bar->done % gap == 0 || bar->done == 1 || bar->done == bar->total;
         });
}

/// The bar is drawn anew just after each line. The one before may be stale, as tqdm draws ten times a second
/// at most. Neither fits if standard output was buffered.
bool number_by_bars(std::vector<Progress>& rows, const std::vector<Bar>& bars) {
  for (const bool after : {true, false}) {
    std::vector<const Bar*> beside;
    for (const Progress& row : rows) {
      const auto next = std::ranges::upper_bound(bars, row.line, {}, &Bar::line);
      const bool takes_next = next != bars.end() && (after || next == bars.begin());
      beside.push_back(takes_next ? &*next : &*std::prev(next));
    }
    if (!are_logging_steps(beside)) continue;
    for (std::size_t index = 0; index < rows.size(); ++index) rows[index].step = beside[index]->done;
    return true;
  }
  return false;
}

/// The run has `steps`, give or take `error`.
bool number_by_epochs(std::vector<Progress>& rows, double steps, double error, const JobFacts& facts) {
  const bool rise = std::ranges::is_sorted(rows, {}, &Progress::epoch);
  if (!(facts.last_epoch > 0) || !rows.front().epoch || !rise || !(steps >= 1 && steps < 1e12)) return false;
  const auto step_of = [&](const Progress& row) { return *row.epoch / *facts.last_epoch * steps; };
  // Epochs are rounded, so they only give the interval. With logging_first_step, the first row is apart.
  const std::size_t first = rows.size() > 2 ? 1 : 0;
  const double gap = std::round(rows.size() > 1 ? (step_of(rows.back()) - step_of(rows[first])) /
                                                      static_cast<double>(rows.size() - 1 - first)
                                                : step_of(rows.back()));
  if (!(gap >= 1 && gap <= steps && step_of(rows.back()) <= 2 * steps)) return false;
  const auto count = static_cast<double>(rows.size());
  double last = std::min(std::round(step_of(rows.back()) / gap), std::ceil(steps / gap));
  if (last + 1 != count && std::abs(last - count) * gap <= error) {
    steps += (count - last) * gap;
    last = count;
  }
  if (!(last + 1 >= count)) return false;
  for (std::size_t index = 0; index < rows.size(); ++index) {
    const double multiple = last - static_cast<double>(rows.size() - 1 - index);
    rows[index].step = std::llround(std::clamp(multiple * gap, 1.0, steps));
  }
  return true;
}

void take_times_of_bars(std::vector<Progress>& rows, const std::vector<Bar>& bars) {
  std::map<std::int64_t, const Bar*> by_step;
  // A step that a restart repeats has its later time.
  for (std::size_t index = 0; index < bars.size(); ++index) {
    if (index == 0 || bars[index].done != bars[index - 1].done) by_step[bars[index].done] = &bars[index];
  }
  for (Progress& row : rows) {
    if (const auto bar = by_step.find(*row.step); bar != by_step.end()) take_times(*bar->second, row);
  }
}

}  // namespace

std::optional<Bar> bar_in(std::string_view text) {
  static const RE2 kBar(R"(\d%\|[^|]*\| *(\d{1,12})/(\d{1,12}) \[(?:(\d{1,6}):)?(\d\d):(\d\d)<[^,\]]*)"
                        R"((?:, +(\d+\.\d+)(it/s|s/it))?)");
  static const RE2 kTitle(R"(^[^%]*: +\d+%\|)");
  Bar bar;
  std::string hours;
  int minutes = 0;
  int seconds = 0;
  std::string rate;
  std::string unit;
  if (!contains(text, "%|") ||
      !find(text, kBar, &bar.done, &bar.total, &hours, &minutes, &seconds, &rate, &unit))
    return std::nullopt;
  bar.has_title = find(text, kTitle);
  bar.seconds = number_in(hours).value_or(0) * 3600 + minutes * 60 + seconds;
  if (const auto number = number_in(rate); number > 0)
    bar.steps_per_second = unit == "it/s" ? *number : 1 / *number;
  return bar;
}

void take_times(const Bar& bar, Progress& row) {
  row.steps_per_second = bar.steps_per_second;
  if (row.clock) return;
  row.clock = bar.seconds;
  row.clock_tick = 1;
}

std::vector<PauseLine> compilations_in(const std::vector<Bar>& all_bars, std::int64_t last_line) {
  // The bar's clock has whole seconds, and compiling takes several.
  constexpr double kShortest = 3;
  std::vector<PauseLine> steps;
  const std::vector<Bar> bars = training_bars(all_bars);
  for (std::size_t index = 1; index < bars.size() && bars[index].line <= last_line; ++index) {
    if (bars[index].done == bars[index - 1].done + 1)
      steps.push_back({bars[index].line, &Progress::compilation_seconds, std::to_string(index),
                       bars[index].seconds - bars[index - 1].seconds});
  }
  if (steps.empty()) return steps;
  std::ranges::sort(steps, {}, &PauseLine::amount);
  const double usual = steps[steps.size() / 2].amount;
  std::erase_if(steps, [usual](const PauseLine& each) { return each.amount < 3 * usual + kShortest; });
  for (PauseLine& each : steps) each.amount -= usual;
  return steps;
}

bool number_rows(std::vector<Progress>& rows, const std::vector<Bar>& all_bars, const JobFacts& facts) {
  const auto has_step = [](const Progress& row) { return row.step.has_value(); };
  // A callback that adds the step may leave out the first line, which is warm-up.
  if (rows.size() > 1 && !rows.front().step && rows[1].step == 2) rows.front().step = 1;
  if (std::ranges::all_of(rows, has_step)) return true;
  const std::vector<Bar> bars = training_bars(all_bars);
  const double steps =
      !bars.empty() ? static_cast<double>(bars.front().total)
                    : std::round(facts.train_seconds.value_or(0) * facts.train_steps_per_second.value_or(0));
  // The Trainer prints its steps a second with three decimals.
  const double error = bars.empty() ? facts.train_seconds.value_or(0) * 0.0005 : 0;
  if ((!bars.empty() && number_by_bars(rows, bars)) || number_by_epochs(rows, steps, error, facts)) {
    take_times_of_bars(rows, bars);
    return true;
  }
  for (std::size_t index = 0; index < rows.size(); ++index)
    rows[index].step = static_cast<std::int64_t>(index) + 1;
  return false;
}

}  // namespace ampscope::import
