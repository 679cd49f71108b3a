#include "analyzers/compare/comparison.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "analyzers/measure/bursts.hpp"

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
  for_each_burst(run, run.ranks.front(), [&](const Burst& burst) {
    if (burst.bus_bytes == 0) return;
    bytes += burst.bus_bytes;
    time += burst.time.length();
  });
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

void add_warnings(const std::vector<Contender>& contenders, Comparison& comparison) {
  warn_of_different_work(comparison);
  for (std::size_t index = 0; index < contenders.size(); ++index) {
    const ComparedRun& run = comparison.runs[index];
    if (!run.step_time) {
      comparison.warnings.push_back({index, NoSteps{}});
    } else if (!estimate_of(contenders[index])->variance) {
      comparison.warnings.push_back({index, TooFewSteps{}});
    }
    std::set<FindingId> told;
    for (const RunProfile& profile : contenders[index].runs) {
      if (!profile.damage.empty()) comparison.warnings.push_back({index, Damaged{profile.damage}});
      for (const Finding& alarm : profile.alarms) {
        if (told.insert(alarm.id).second) comparison.warnings.push_back({index, Alarm{alarm, profile.job}});
      }
    }
  }
  if (contenders.size() > 1 &&
      std::ranges::any_of(contenders, [](const Contender& each) { return each.runs.size() == 1; })) {
    comparison.warnings.push_back({0, SingleRun{}});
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

bool differ(std::optional<double> left, std::optional<double> right, double tolerance) {
  return left && right && std::abs(*left - *right) > tolerance * std::max(*left, *right);
}

RunProfile profile_of(const Report& report) {
  RunProfile profile;
  const Run& run = report.run;
  if (run.ranks.empty()) return profile;
  std::vector<Nanoseconds> steps;
  for (const auto& [number, duration] : slowest_durations(run.ranks, true)) steps.push_back(duration);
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

  profile.job = run.job;
  if (const QualityNote* damage = run.notes.damage_to_records()) profile.damage = damage->message;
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
    } else if (estimate && baseline) {
      run.verdict = run.ratio.emplace(ratio_of(*estimate, *baseline)).verdict;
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
