#include "analyzers/compare/comparison.hpp"

#include <algorithm>
#include <cmath>
#include <set>

namespace ampscope {
namespace {

constexpr std::optional<double> RunFigures::* kFigures[] = {&RunFigures::compute,
                                                            &RunFigures::exposed_comm,
                                                            &RunFigures::exposed_copy,
                                                            &RunFigures::idle,
                                                            &RunFigures::busbw,
                                                            &RunFigures::skipped_share,
                                                            &RunFigures::replays_per_step,
                                                            &RunFigures::useful_samples_per_second,
                                                            &RunFigures::kernels_per_step,
                                                            &RunFigures::gradient_elements};

RunFigures mean_figures(const std::vector<RunProfile>& runs) {
  RunFigures figures;
  for (const auto figure : kFigures) {
    std::vector<double> values;
    for (const RunProfile& run : runs) {
      if (run.figures.*figure) values.push_back(*(run.figures.*figure));
    }
    if (!values.empty()) figures.*figure = mean(values);
  }
  return figures;
}

std::optional<Estimate> median_step(const Contender& contender) {
  return Scale::of_median_step().estimate_of(contender);
}

std::vector<SettingDifference> differences_of(const std::vector<Contender>& contenders) {
  std::map<std::string, std::vector<std::string>> values;
  for (std::size_t index = 0; index < contenders.size(); ++index) {
    for (const auto& [key, value] : contenders[index].runs.front().settings)
      values.try_emplace(key, contenders.size()).first->second[index] = value;
  }
  std::vector<SettingDifference> differences;
  for (auto& [key, each] : values) {
    if (std::ranges::adjacent_find(each, std::not_equal_to()) != each.end())
      differences.push_back({key, std::move(each)});
  }
  return differences;
}

void warn_of_different_work(Comparison& comparison) {
  constexpr auto kWorkKeys = names("model", "mode", "samples_per_step", "ranks", "hidden", "layers",
                                   "context", "image_size", "lbfgs_iterations");
  for (std::size_t index = 1; index < comparison.runs.size(); ++index) {
    const RunFigures& figures = comparison.runs[index].figures;
    const RunFigures& baseline = comparison.runs[0].figures;
    DifferentWork work{.in_gradients = differ(figures.gradient_elements, baseline.gradient_elements, 0.05),
                       .in_kernels = differ(figures.kernels_per_step, baseline.kernels_per_step, 0.25)};
    for (const auto& [key, values] : comparison.differences) {
      if (std::ranges::count(kWorkKeys, key) > 0 && values[index] != values[0] && !values[index].empty() &&
          !values[0].empty()) {
        work.settings.push_back({key, {values[index], values[0]}});
      }
    }
    if (!work.settings.empty() || work.in_gradients || work.in_kernels)
      comparison.warnings.push_back({index, work});
  }
}

/// Each run is held against the baseline.
void warn_of_worse_losses(const std::vector<Contender>& contenders, Comparison& comparison) {
  for (std::size_t index = 1; index < contenders.size(); ++index) {
    const std::optional<Ratio>& ratio = comparison.runs[index].judged(comparison.by);
    if (!ratio) continue;
    const std::size_t faster = ratio->value < 1 ? index : 0;
    const std::size_t slower = index - faster;
    const auto gap =
        final_gap(pair_readings(contenders[faster].runs.front().loss, contenders[slower].runs.front().loss));
    if (gap && gap->means[0] > gap->means[1])
      comparison.warnings.push_back({faster, WorseLoss{slower, *gap}});
  }
}

void add_warnings(const std::vector<Contender>& contenders, Comparison& comparison) {
  if (comparison.cost_unit != CostUnit::message) warn_of_different_work(comparison);
  warn_of_worse_losses(contenders, comparison);
  for (std::size_t index = 0; index < contenders.size(); ++index) {
    const ComparedRun& run = comparison.runs[index];
    if (run.applies_nothing) comparison.warnings.push_back({index, NothingApplied{}});
    if (comparison.cost_unit != CostUnit::message && !run.step_time)
      comparison.warnings.push_back({index, NoSteps{}});
    if (run.step_time && !median_step(contenders[index])->variance)
      comparison.warnings.push_back({index, TooFewSteps{}});
    std::set<FindingId> told;
    for (const RunProfile& profile : contenders[index].runs) {
      if (!profile.damage.empty()) comparison.warnings.push_back({index, Damaged{profile.damage}});
      for (const Finding& alarm : profile.alarms) {
        if (told.insert(alarm.id).second) comparison.warnings.push_back({index, Alarm{alarm, profile.job}});
      }
    }
  }
  if (contenders.size() > 1 && comparison.runs.front().cost &&
      std::ranges::any_of(contenders, [](const Contender& each) { return each.runs.size() == 1; })) {
    comparison.warnings.push_back({0, SingleRun{}});
  }
}

template <typename Key>
void assign_places(std::vector<ComparedRun>& runs, std::optional<int> ComparedRun::* place, Key figure) {
  const auto key = [&figure](const ComparedRun& run) { return run.has_failed ? std::nullopt : figure(run); };
  for (ComparedRun& run : runs) {
    if (key(run))
      run.*place = 1 + static_cast<int>(std::ranges::count_if(runs, [&](const ComparedRun& other) {
                     return key(other) && key(other) < key(run);
                   }));
  }
}

Breakdown breakdown_of(const Contender& contender, Breakdown RunProfile::* which) {
  std::vector<const Breakdown*> repeats;
  repeats.reserve(contender.runs.size());
  for (const RunProfile& run : contender.runs) repeats.push_back(&(run.*which));
  return mean_breakdown(repeats);
}

std::optional<CodeTimes> code_of(const Contender& contender) {
  CodeTimes mean;
  for (const RunProfile& run : contender.runs) {
    if (!run.code) return std::nullopt;
    for (const auto& [stack, time] : *run.code) mean[stack].add(time, share(1, contender.runs.size()));
  }
  return mean;
}

std::optional<CodeLine> line_of_difference(const Contender& contender, const Contender& baseline) {
  const auto step = [](const Contender& each) { return std::exp(median_step(each)->log_time); };
  const double change = step(contender) - step(baseline);
  auto before = code_of(baseline);
  auto after = code_of(contender);
  if (!before || !after || std::abs(change) < thresholds::kWorthTelling * step(baseline)) return std::nullopt;
  if (change < 0) std::swap(before, after);
  std::vector<CodeLine> lines = grown_lines(*before, *after, Lines::may_have_moved);
  if (lines.empty() || share(lines.front().time, std::abs(change)) < thresholds::kLineOfADelay)
    return std::nullopt;
  if (change < 0) lines.front().time *= -1;
  return lines.front();
}

void add_changes(const Contender& contender, const Contender& baseline, ComparedRun& run) {
  run.changes_of_whole_trace = !median_step(contender) || !median_step(baseline);
  const auto which = run.changes_of_whole_trace ? &RunProfile::in_whole_trace : &RunProfile::in_a_step;
  run.changes = changes_between(breakdown_of(baseline, which), breakdown_of(contender, which));
  if (!run.changes_of_whole_trace) run.line = line_of_difference(contender, baseline);
}

/// The one whose settings the job has, among those in which the benchmarks differ. Failing that, the first.
std::size_t run_with_settings_of(const Run& job, const Comparison& comparison) {
  const SettingTexts own = settings_of(job);
  std::vector<int> agreements(comparison.runs.size());
  for (const auto& [key, values] : comparison.differences) {
    const auto value = own.find(key);
    for (std::size_t run = 0; run < values.size() && value != own.end(); ++run)
      agreements[run] += values[run] == value->second ? 1 : 0;
  }
  return static_cast<std::size_t>(std::ranges::max_element(agreements) - agreements.begin());
}

JobChoice choose_for(const Figures& job, const JobMessages& messages,
                     const std::vector<Benchmark>& benchmarks, const Comparison& comparison) {
  JobChoice choice{.has_steps = job.summary.steps > 0,
                   .step = job.summary.step_time(),
                   .present = run_with_settings_of(job.run, comparison),
                   .recorded_transfer = messages.recorded_time(),
                   .covered_share = messages.covered_share(),
                   .extrapolated_share = messages.extrapolated_share(),
                   .sizes = messages.sizes()};
  for (const Benchmark& each : benchmarks)
    choice.transfers.push_back(std::llround(std::exp(messages.time_on(each).log_time)));
  // The replay scales the job's own transfers, which is sound only if the benchmark explains their time.
  constexpr double kHalf = 0.5;
  choice.is_other_link = differ(choice.recorded_transfer, choice.transfers[choice.present], kHalf);
  const bool present_failed = comparison.runs[choice.present].has_failed;
  choice.step_gains.resize(benchmarks.size());
  for (std::size_t run = 0; run < benchmarks.size(); ++run) {
    if (comparison.runs[run].has_failed) continue;
    if (!choice.is_other_link && !present_failed)
      choice.step_gains[run] = messages.step_gain(benchmarks[choice.present], benchmarks[run]);
    if (!choice.best || choice.transfers[run] < choice.transfers[*choice.best]) choice.best = run;
  }
  if (choice.best && !present_failed &&
      share(choice.transfers[*choice.best], choice.transfers[choice.present]) > 1 - kSameMargin)
    choice.best = choice.present;
  return choice;
}

/// The times of a run that failed are shown, and win nothing.
void add_sizes(std::vector<Benchmark> benchmarks, Comparison& comparison) {
  comparison.by_size = compare_by_size(benchmarks);
  for (std::size_t run = 0; run < benchmarks.size(); ++run) {
    if (comparison.runs[run].has_failed) benchmarks[run].clear();
  }
  const std::vector<SizeResult> sound = compare_by_size(benchmarks);
  comparison.crossovers = crossovers_in(sound);
  for (SizeResult& size : comparison.by_size) {
    const auto found = std::ranges::find(sound, size.kind, &SizeResult::kind);
    size.best = found != sound.end() ? found->best : std::nullopt;
    size.lead = found != sound.end() ? found->lead : std::nullopt;
  }
}

void warn_of_other_sizes(const std::vector<Contender>& contenders, Comparison& comparison) {
  for (std::size_t run = 1; run < contenders.size(); ++run) {
    const std::size_t shared = shared_kinds(contenders[run], contenders.front()).size();
    const auto in_either =
        static_cast<std::size_t>(std::ranges::count_if(comparison.by_size, [run](const SizeResult& size) {
          return size.transfers[0] || size.transfers[run];
        }));
    if (shared == 0) {
      comparison.warnings.push_back({run, NoCommonSizes{}});
    } else if (shared < in_either) {
      comparison.warnings.push_back({run, FewerSizes{shared, in_either}});
    }
  }
}

ComparedRun compared(const Contender& contender, const Contender& baseline, const Scale& cost,
                     const Judging& judging, std::size_t rivals) {
  ComparedRun run{.name = contender.name,
                  .repeats = std::ssize(contender.runs),
                  .applies_nothing = applies_nothing(contender),
                  .has_failed = has_failed(contender),
                  .figures = mean_figures(contender.runs)};
  for (const RunProfile& profile : contender.runs) run.steps += profile.steps;
  if (const auto step = median_step(contender)) run.step_time = std::llround(std::exp(step->log_time));
  if (const auto own = cost.estimate_of(contender)) run.cost = std::exp(own->log_time);
  if (&contender == &baseline) {
    const Ratio one{1, std::pair(1.0, 1.0), RatioVerdict::baseline};
    if (run.step_time) run.ratio = one;
    if (run.cost) run.cost_ratio = one;
    run.verdict = RatioVerdict::baseline;
    return run;
  }
  run.ratio = Scale::of_median_step().ratio(contender, baseline, judging, rivals);
  run.cost_ratio = cost.ratio(contender, baseline, judging, rivals);
  add_changes(contender, baseline, run);
  return run;
}

}  // namespace

bool differ(std::optional<double> left, std::optional<double> right, double tolerance) {
  return left && right && std::abs(*left - *right) > tolerance * std::max(*left, *right);
}

Comparison compare_runs(const std::vector<Contender>& contenders, const Judging& judging) {
  const Scale cost = Scale::of_cost(contenders, judging.job);
  Comparison comparison{.by = cost.unit() == CostUnit::message ? Basis::cost : judging.by,
                        .cost_unit = cost.unit(),
                        .sequential = judging.sequential,
                        .differences = differences_of(contenders)};
  const Contender& baseline = contenders.front();
  for (const Contender& contender : contenders) {
    ComparedRun run = compared(contender, baseline, cost, judging, contenders.size() - 1);
    if (const std::optional<Ratio>& judged = run.judged(comparison.by)) run.verdict = judged->verdict;
    if (run.has_failed && (run.verdict == RatioVerdict::faster || run.verdict == RatioVerdict::same))
      run.verdict = RatioVerdict::inconclusive;
    if (comparison.by == Basis::cost && run.applies_nothing && cost.estimate_of(baseline))
      run.verdict = RatioVerdict::slower;
    comparison.runs.push_back(std::move(run));
  }
  assign_places(comparison.runs, &ComparedRun::place, [&comparison](const ComparedRun& run) {
    return comparison.by == Basis::cost ? run.cost : std::optional<double>(run.step_time);
  });
  assign_places(comparison.runs, &ComparedRun::place_by_samples, [](const ComparedRun& run) {
    const auto& rate = run.figures.useful_samples_per_second;
    return rate ? std::optional(-*rate) : std::nullopt;
  });
  if (cost.unit() == CostUnit::message) {
    const std::vector<Benchmark> benchmarks = benchmarks_of(contenders);
    comparison.sizes_in_cost = cost.sizes();
    add_sizes(benchmarks, comparison);
    if (const JobMessages* messages = cost.messages(); messages != nullptr && !messages->empty())
      comparison.for_job = choose_for(*judging.job, *messages, benchmarks, comparison);
    if (!comparison.for_job) warn_of_other_sizes(contenders, comparison);
  }
  add_warnings(contenders, comparison);
  return comparison;
}

}  // namespace ampscope
