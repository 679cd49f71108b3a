#include "analyzers/compare/profile.hpp"

#include <algorithm>
#include <utility>

#include "analyzers/measure/bursts.hpp"
#include "analyzers/model/thresholds.hpp"
#include "tracer/records/environment.hpp"
#include "tracer/records/vocabulary.hpp"

namespace ampscope {
namespace {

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

/// The steps of one line of a log all have its mean, which says nothing of how they vary.
bool has_too_few_times(const Run& run) {
  const auto is_steady = [&run](const LoggedSteps& line) {
    const Step* step = run.ranks.front().find_step(line.step);
    return step != nullptr && step->steady;
  };
  return !run.timed_lines.empty() &&
         std::cmp_less(std::ranges::count_if(run.timed_lines, is_steady), thresholds::kFewestTimes);
}

/// These name a launch, and say nothing about how it is configured.
bool names_the_launch(std::string_view key) {
  constexpr auto kKeys = names("SLURM_JOB_ID", "LOCAL_RANK", "GROUP_RANK", "SLURM_LOCALID",
                               "OMPI_COMM_WORLD_LOCAL_RANK", "TORCHELASTIC_RESTART_COUNT", "NCCL_DEBUG_FILE");
  return std::ranges::count(kKeys, key) > 0 || std::ranges::any_of(kLaunchers, [key](const auto& each) {
           return key == each.rank || key == each.world_size;
         });
}

}  // namespace

SettingTexts settings_of(const Run& run) {
  const Rank& first = run.ranks.front();
  SettingTexts settings = first.config;
  for (const auto& [name, value] : first.environment) {
    if (!names_the_launch(name)) settings[name] = value;
  }
  // A benchmark's output is one file, however many ranks ran it.
  const bool is_benchmark = !first.logs.empty() && !first.logs.front().samples.empty();
  const std::optional<int> ranks = is_benchmark ? first.logs.front().samples.front().ranks : run.world_size;
  settings["ranks"] = std::to_string(ranks.value_or(static_cast<int>(run.ranks.size())));
  if (const Lane* lane = first.main_lane())
    settings["device_name"] = lane->device ? lane->device_name : "CPU";
  return settings;
}

RunProfile profile_of(const Report& report) {
  RunProfile profile;
  const Run& run = report.run;
  if (run.ranks.empty()) return profile;
  std::vector<Nanoseconds> steps;
  for (const auto& [number, duration] : slowest_durations(run.ranks, true)) steps.push_back(duration);
  profile.steps = std::ssize(steps);
  if (!steps.empty()) profile.estimate = estimate_run(steps);
  profile.costs = costs_of(report);
  if (has_too_few_times(run)) {
    if (profile.estimate) profile.estimate->variance.reset();
    for (auto& [unit, cost] : profile.costs.by_unit) cost.variance.reset();
  }
  profile.benchmark = benchmark_of(report);
  profile.in_a_step = step_breakdown(report);
  profile.in_whole_trace = whole_trace_breakdown(report);
  profile.code = code_times(run, is_steady_step);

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
  if (report.learning.losses.size() == 1) profile.loss = report.learning.losses.front().readings;
  if (const QualityNote* damage = run.notes.damage_to_records()) profile.damage = damage->message;
  profile.settings = settings_of(run);
  for (const Finding& finding : report.findings) {
    // Retries slow every step alike, so only a comparison shows what they cost.
    if (finding.severity == Severity::critical || std::holds_alternative<AllocatorRetries>(finding.details))
      profile.alarms.push_back(finding);
  }
  return profile;
}

}  // namespace ampscope
