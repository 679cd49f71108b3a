// The figures about the whole run.
#include <fmt/format.h>

#include <algorithm>
#include <ranges>
#include <set>

#include "reports/charts/figures.hpp"
#include "reports/wording/names.hpp"
#include "reports/wording/units.hpp"

namespace ampscope::reports {
namespace {

/// In the order of RunPart.
constexpr std::array kTones{"idle",   "compute", "sky",  "critical", "copy",
                            "violet", "comm",    "wait", "olive",    "soft"};
constexpr std::string_view kFills = ".=~xECG!R.";
constexpr std::size_t kMostMarks = 300;

/// "|start-up......|training==========|checkpointCCC|"
std::string text_bar(const TimeBy<RunPart>& parts) {
  constexpr double kWidth = 76;
  std::string bar;
  Nanoseconds so_far = 0;
  for (std::size_t part = 0; part < parts.times.size(); ++part) {
    so_far += parts.times[part];
    const auto end = static_cast<std::size_t>(std::lround(kWidth * share(so_far, parts.total())));
    if (end <= bar.size()) continue;
    const std::string label = "|" + part_text(static_cast<RunPart>(part)) + " ";
    bar += label.size() <= end - bar.size() ? label : "|";
    bar.resize(end, kFills[part]);
  }
  return bar + "|";
}

/// The hook slows the steps that it profiles, which would otherwise look like stalls that were overlooked.
Series profiled_steps(const RunTime& run_time, const Run& run) {
  std::set<std::int64_t> numbers;
  for (const Rank& rank : run.ranks | std::views::take(1)) {
    for (const Step& step : rank.steps) {
      if (!step.steady && !step.warm_up && !step.cut_short) numbers.insert(step.number);
    }
  }
  Series marks{"profiled", "soft", "dots"};
  for (const AccountedStep& step : run_time.steps) {
    if (!step.warm_up && !step.is_slow && numbers.contains(step.number))
      marks.points.push_back({static_cast<double>(step.number), static_cast<double>(step.time)});
  }
  std::ranges::stable_sort(marks.points, std::greater(), &Point::y);
  marks.points.resize(std::min(marks.points.size(), kMostMarks));
  return marks;
}

}  // namespace

std::optional<Figure> run_bar(const RunTime& run_time) {
  std::vector<BarPart> parts;
  Bar bar{"run"};
  for (std::size_t part = 0; part < kTones.size(); ++part) {
    if (run_time.parts.times[part] == 0) continue;
    parts.push_back({part_text(static_cast<RunPart>(part)), kTones[part]});
    bar.times.push_back(run_time.parts.times[part]);
  }
  if (parts.empty()) return std::nullopt;
  const bool says_something = parts.size() > 1;
  std::optional<Figure> figure = bars("Where the run's time went", std::move(parts), {std::move(bar)});
  if (says_something) figure->as_text = text_bar(run_time.parts);
  return figure;
}

std::optional<Figure> step_time_figure(const RunTime& run_time, const Run& run) {
  Series line{"step", "compute"};
  std::vector<const AccountedStep*> slow;
  // Warm-up would take the whole axis.
  for (const AccountedStep& step : run_time.steps) {
    if (!step.warm_up)
      line.points.push_back({static_cast<double>(step.number), static_cast<double>(step.time)});
    if (step.is_slow) slow.push_back(&step);
  }
  if (line.points.size() < 2) return std::nullopt;
  std::ranges::stable_sort(slow, std::greater(), &AccountedStep::excess);
  slow.resize(std::min(slow.size(), kMostMarks));

  std::map<RunPart, Series> marks;
  for (const AccountedStep* step : slow) {
    const RunPart part = part_of(step->cause);
    const Series empty{part_text(part), kTones[static_cast<std::size_t>(part)], "dots"};
    marks.try_emplace(part, empty)
        .first->second.points.push_back({static_cast<double>(step->number), static_cast<double>(step->time),
                                         fmt::format("{} more{}: {}{}", duration_text(step->excess),
                                                     step->rank ? " on " + ranks_text({*step->rank}) : "",
                                                     cause_text(step->cause), phase_text(step->phase))});
  }
  // One long stall would flatten all other steps.
  const auto [fastest, slowest] = std::ranges::minmax(line.points, {}, &Point::y);
  const bool is_logarithmic = fastest.y > 0 && slowest.y > 10 * fastest.y;
  std::vector<Series> series{std::move(line)};
  for (auto& [part, each] : marks) series.push_back(std::move(each));
  if (Series profiled = profiled_steps(run_time, run); !profiled.points.empty())
    series.push_back(std::move(profiled));
  return plot(
      slow.empty() ? "Step time after warm-up" : "Step time after warm-up, with the slow steps marked",
      {"step", "count"}, {"time", "time", is_logarithmic}, std::move(series));
}

std::optional<Figure> module_bars(const std::vector<const ModuleResult*>& modules) {
  std::vector<Bar> rows;
  rows.reserve(modules.size());
  for (const ModuleResult* each : modules) rows.push_back({each->path, {each->forward, each->backward}});
  std::ranges::stable_sort(rows, std::greater(), [](const Bar& row) { return row.times[0] + row.times[1]; });
  return bars("The slowest modules, each including its children",
              {{"forward", "compute"}, {"backward", "copy"}}, std::move(rows));
}

}  // namespace ampscope::reports
