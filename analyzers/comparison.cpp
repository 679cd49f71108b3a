#include "analyzers/comparison.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "analyzers/ranks.hpp"
#include "analyzers/units.hpp"
#include "tracer/records/environment.hpp"
#include "tracer/records/vocabulary.hpp"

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

std::optional<double> overall_busbw(const Run& run) {
  double bytes = 0;
  Nanoseconds time = 0;
  for (const Burst& burst : find_bursts(run, run.ranks.front())) {
    if (burst.bus_bytes == 0) continue;
    bytes += burst.bus_bytes;
    time += burst.time.length();
  }
  return time > 0 ? std::optional(bytes * 1e9 / static_cast<double>(time)) : std::nullopt;
}

/// These name a launch, and say nothing about how it is configured.
bool names_the_launch(std::string_view key) {
  constexpr auto kKeys = names("SLURM_JOB_ID", "LOCAL_RANK", "GROUP_RANK", "SLURM_LOCALID",
                               "OMPI_COMM_WORLD_LOCAL_RANK", "TORCHELASTIC_RESTART_COUNT", "NCCL_DEBUG_FILE");
  return std::ranges::count(kKeys, key) > 0 || std::ranges::any_of(kLaunchers, [key](const auto& each) {
           return key == each.rank || key == each.world_size;
         });
}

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

std::optional<Estimate> estimate_of(const Contender& contender) {
  std::vector<Estimate> estimates;
  for (const RunProfile& run : contender.runs) {
    if (run.estimate) estimates.push_back(*run.estimate);
  }
  return estimates.empty() ? std::nullopt : std::optional(combine_runs(estimates));
}

bool differ(std::optional<double> left, std::optional<double> right, double tolerance) {
  return left && right && std::abs(*left - *right) > tolerance * std::max(*left, *right);
}

std::string explain(const ComparedRun& run, const ComparedRun& baseline) {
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
    std::vector<std::string> causes;
    for (const auto& [key, values] : comparison.differences) {
      if (std::ranges::count(kWorkKeys, key) > 0 && values[index] != values[0] && !values[index].empty() &&
          !values[0].empty()) {
        causes.push_back(fmt::format("{} {} against {}", key, values[index], values[0]));
      }
    }
    if (differ(figures.gradient_elements, baseline.gradient_elements, 0.05)) {
      causes.push_back(fmt::format("{:.0f} gradient values a step against {:.0f}", *figures.gradient_elements,
                                   *baseline.gradient_elements));
    }
    if (differ(figures.kernels_per_step, baseline.kernels_per_step, 0.25)) {
      causes.push_back(fmt::format("{:.0f} kernels a step against {:.0f}", *figures.kernels_per_step,
                                   *baseline.kernels_per_step));
    }
    if (causes.empty()) continue;
    comparison.warnings.push_back(
        {"different_work",
         fmt::format("{} did different work from {} ({}), so step time alone does not rank them.",
                     comparison.runs[index].name, comparison.runs[0].name, fmt::join(causes, "; "))});
  }
}

void add_warnings(const std::vector<Contender>& contenders, Comparison& comparison) {
  warn_of_different_work(comparison);
  for (std::size_t index = 0; index < contenders.size(); ++index) {
    const ComparedRun& run = comparison.runs[index];
    if (!run.step_time) {
      comparison.warnings.push_back(
          {"no_steps", run.name + " has no timed steps. For a trace, name them with --step-range."});
    } else if (!estimate_of(contenders[index])->variance) {
      comparison.warnings.push_back(
          {"too_few_steps", fmt::format("{} has {} after warm-up; an interval needs 5.", run.name,
                                        counted(run.steps, "step"))});
    }
    std::set<std::string> told;
    for (const RunProfile& profile : contenders[index].runs) {
      for (const Finding& alarm : profile.alarms) {
        if (told.insert(alarm.id).second)
          comparison.warnings.push_back({alarm.id, run.name + ": " + alarm.message});
      }
    }
  }
  if (contenders.size() > 1 &&
      std::ranges::any_of(contenders, [](const Contender& each) { return each.runs.size() == 1; })) {
    comparison.warnings.push_back({"single_run",
                                   "With one run a side, the intervals cover noise within a run, and not "
                                   "noise between runs. Repeat them: "
                                   "`compare a1.db,a2.db b1.db,b2.db`, or `sweep --repeats 3`."});
  }
}

template <typename Key>
void assign_places(std::vector<ComparedRun>& runs, std::optional<int> ComparedRun::* place, Key key) {
  for (ComparedRun& run : runs) {
    if (key(run))
      run.*place = 1 + static_cast<int>(std::ranges::count_if(runs, [&](const ComparedRun& other) {
                     return key(other) && key(other) < key(run);
                   }));
  }
}

}  // namespace

RunProfile profile_of(const Report& report) {
  RunProfile profile;
  const Run& run = report.run;
  if (run.ranks.empty()) return profile;
  std::vector<Nanoseconds> steps;
  for (const auto& [number, duration] : slowest_durations(run, true)) steps.push_back(duration);
  profile.steps = std::ssize(steps);
  if (!steps.empty()) profile.estimate = estimate_run(steps);

  RunFigures& figures = profile.figures;
  if (const auto& split = report.summary.split) {
    figures = {split->compute.mean, split->exposed_comm.mean, split->exposed_copy.mean, split->idle.mean};
  }
  figures.busbw = overall_busbw(run);
  figures.useful_samples_per_second = report.summary.useful_samples_per_second;
  if (const AmpResult& amp = report.amp; amp.applied) {
    figures.skipped_share = share(*amp.skipped, *amp.applied + *amp.skipped);
    figures.replays_per_step = share(*amp.replays, *amp.applied + *amp.skipped);
  }
  const Lane* lane = run.ranks.front().main_lane();
  if (lane != nullptr && lane->device) {
    // Steps outside a capture window have no kernels to count.
    const auto captured =
        std::ranges::count_if(lane->steps, [](const auto& split) { return split.has_value(); });
    if (captured > 0)
      figures.kernels_per_step = share(lane->kernels, std::min<std::int64_t>(captured, report.summary.steps));
  }
  if (const auto& exposure = report.exposure; exposure && exposure->gradient_bytes) {
    if (const auto dtype = canonical_dtype(exposure->gradient_dtype))
      figures.gradient_elements = share(*exposure->gradient_bytes, dtype->bytes * exposure->rounds);
  }

  profile.settings = run.ranks.front().config;
  for (const auto& [name, value] : run.ranks.front().environment) {
    if (!names_the_launch(name)) profile.settings[name] = value;
  }
  profile.settings["ranks"] = std::to_string(run.world_size.value_or(static_cast<int>(run.ranks.size())));
  if (lane != nullptr) profile.settings["device_name"] = lane->device ? lane->device_name : "CPU";
  for (const Finding& finding : report.findings) {
    if (finding.severity == Severity::critical) profile.alarms.push_back(finding);
  }
  return profile;
}

Comparison compare_runs(const std::vector<Contender>& contenders) {
  Comparison comparison{.differences = differences_of(contenders)};
  const std::optional<Estimate> baseline = estimate_of(contenders.front());
  for (const Contender& contender : contenders) {
    ComparedRun run{.name = contender.name,
                    .repeats = std::ssize(contender.runs),
                    .figures = mean_figures(contender.runs)};
    for (const RunProfile& profile : contender.runs) run.steps += profile.steps;
    const std::optional<Estimate> estimate = estimate_of(contender);
    if (estimate) run.step_time = std::llround(std::exp(estimate->log_time));
    if (comparison.runs.empty()) {
      run.verdict = RatioVerdict::baseline;
      if (estimate) run.ratio = {1, std::pair(1.0, 1.0), run.verdict};
    } else {
      if (estimate && baseline) run.verdict = run.ratio.emplace(ratio_of(*estimate, *baseline)).verdict;
      run.explanation = explain(run, comparison.runs.front());
    }
    comparison.runs.push_back(std::move(run));
  }
  assign_places(comparison.runs, &ComparedRun::place, [](const ComparedRun& run) { return run.step_time; });
  assign_places(comparison.runs, &ComparedRun::place_by_samples, [](const ComparedRun& run) {
    const auto& rate = run.figures.useful_samples_per_second;
    return rate ? std::optional(-*rate) : std::nullopt;
  });
  add_warnings(contenders, comparison);
  return comparison;
}

}  // namespace ampscope
