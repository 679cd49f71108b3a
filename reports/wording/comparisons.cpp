#include "reports/wording/comparisons.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "reports/wording/findings.hpp"
#include "reports/wording/units.hpp"

namespace ampscope::reports {
namespace {

struct WarningWriter {
  const ComparedRun& run;
  const ComparedRun& baseline;

  std::string operator()(const DifferentWork& work) const {
    std::vector<std::string> causes;
    causes.reserve(work.settings.size());
    for (const auto& [key, values] : work.settings)
      causes.push_back(fmt::format("{} {} against {}", key, values[0], values[1]));
    if (work.in_gradients) {
      causes.push_back(fmt::format("{:.0f} gradient values a step against {:.0f}",
                                   *run.figures.gradient_elements, *baseline.figures.gradient_elements));
    }
    if (work.in_kernels) {
      causes.push_back(fmt::format("{:.0f} kernels a step against {:.0f}", *run.figures.kernels_per_step,
                                   *baseline.figures.kernels_per_step));
    }
    return fmt::format("{} did different work from {} ({}), so step time alone does not rank them.", run.name,
                       baseline.name, fmt::join(causes, "; "));
  }
  std::string operator()(NoSteps /*unused*/) const {
    return run.name + " has no timed steps. For a trace, name them with --step-range.";
  }
  std::string operator()(TooFewSteps /*unused*/) const {
    return fmt::format("{} has {} after warm-up; an interval needs 5.", run.name, counted(run.steps, "step"));
  }
  std::string operator()(const Alarm& alarm) const {
    return run.name + ": " + word(alarm.finding, alarm.job).message;
  }
  std::string operator()(const Damaged& damaged) const {
    return fmt::format("{}: {}.", run.name, damaged.message);
  }
  std::string operator()(SingleRun /*unused*/) const {
    return "With one run a side, the intervals cover noise within a run, and not noise between runs. Repeat "
           "them: "
           "`compare a1.db,a2.db b1.db,b2.db`, or `sweep --repeats 3`.";
  }
};

struct WarningId {
  std::string_view operator()(const DifferentWork& /*unused*/) const { return "different_work"; }
  std::string_view operator()(NoSteps /*unused*/) const { return "no_steps"; }
  std::string_view operator()(TooFewSteps /*unused*/) const { return "too_few_steps"; }
  std::string_view operator()(const Alarm& alarm) const { return name_of(alarm.finding.id); }
  std::string_view operator()(const Damaged& /*unused*/) const { return "damaged"; }
  std::string_view operator()(SingleRun /*unused*/) const { return "single_run"; }
};

}  // namespace

std::string explanation_of(const ComparedRun& run, const Comparison& comparison) {
  if (run.verdict == RatioVerdict::baseline) return {};
  const ComparedRun& baseline = comparison.runs.front();
  std::vector<std::pair<double, std::string>> parts;
  for (const auto& [name, figure] : {std::pair("compute", &RunFigures::compute),
                                     {"exposed comm", &RunFigures::exposed_comm},
                                     {"exposed copies", &RunFigures::exposed_copy},
                                     {"idle", &RunFigures::idle}}) {
    if (!(run.figures.*figure) || !(baseline.figures.*figure) || !baseline.step_time) continue;
    const double change = *(run.figures.*figure) - *(baseline.figures.*figure);
    if (std::abs(change) < 0.01 * static_cast<double>(*baseline.step_time)) continue;
    parts.emplace_back(-std::abs(change), fmt::format("{} {}{}", name, change > 0 ? "+" : "",
                                                      duration_text(std::llround(change))));
  }
  std::ranges::sort(parts);
  std::vector<std::string> words;
  words.reserve(parts.size());
  for (auto& [size, text] : parts) words.push_back(std::move(text));
  if (differ(run.figures.busbw, baseline.figures.busbw, 0.1)) {
    words.push_back(fmt::format("busbw {} against {}", rate_text(*run.figures.busbw),
                                rate_text(*baseline.figures.busbw)));
  }
  const auto& [skipped, skipped_before] =
      std::pair(run.figures.skipped_share, baseline.figures.skipped_share);
  if (skipped && skipped_before && std::abs(*skipped - *skipped_before) >= 0.005) {
    words.push_back(
        fmt::format("{} of steps skipped against {}", percent_text(*skipped), percent_text(*skipped_before)));
  }
  if (differ(run.figures.replays_per_step, baseline.figures.replays_per_step, 0.2)) {
    words.push_back(fmt::format("{:.2f} replays a step against {:.2f}", *run.figures.replays_per_step,
                                *baseline.figures.replays_per_step));
  }
  return fmt::to_string(fmt::join(words, ", "));
}

std::string_view id_of(const ComparisonWarning& warning) { return std::visit(WarningId{}, warning.cause); }

std::string message_of(const ComparisonWarning& warning, const Comparison& comparison) {
  return std::visit(WarningWriter{comparison.runs[warning.run], comparison.runs.front()}, warning.cause);
}

}  // namespace ampscope::reports
