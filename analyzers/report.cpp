#include "analyzers/report.hpp"

#include <algorithm>

#include "analyzers/amp_findings.hpp"
#include "analyzers/prediction/advice.hpp"
#include "analyzers/step_findings.hpp"
#include "analyzers/straggler.hpp"

namespace ampscope {
namespace {

void note_what_is_missing(Report& report) {
  Run& run = report.run;
  const auto traced = std::ranges::count_if(run.ranks, &Rank::is_traced);
  if (traced > 0 && report.summary.steps == 0) {
    run.notes.add("no_steps", traced,
                  "processes have no finished step that ampscope knows. Name the ranges that are steps with "
                  "--step-range REGEX");
  }
  const bool has_work = !report.lanes.empty();
  const bool communicates =
      std::ranges::any_of(run.ranks, [](const Rank& rank) { return !rank.collectives.empty(); });
  if (has_work && !communicates && (traced > 1 || run.world_size > 1)) {
    run.notes.add(
        "no_communication", traced,
        "ranks of a distributed run show no communication. Name its kernels with --comm-kernel REGEX");
    report.findings.push_back(
        {.id = "no_communication",
         .severity = Severity::warning,
         .message =
             "The run has several ranks, but no communication was found, so it may be counted as compute.",
         .advice = "Look for it among the top kernels, and name it with --comm-kernel REGEX."});
  }
}

std::optional<Forecast> forecast_of(const Report& report) {
  const auto step = report.summary.step_time();
  auto workload = step > 0 && report.exposure ? extract_workload(report.run, report.exposure) : std::nullopt;
  if (!workload || workload->ranks < 2) return std::nullopt;
  return make_forecast(Predictor(std::move(*workload), *step));
}

}  // namespace

Report analyze(Run run, const std::vector<BandwidthRow>& baseline) {
  Report report{.run = std::move(run), .baseline = baseline};
  report.summary = summarize_steps(report.run);
  for (const Rank& rank : report.run.ranks) {
    for (const Lane& lane : rank.lanes) report.lanes.push_back({&rank, &lane, split_statistics(rank, lane)});
  }
  report.amp = analyze_amp(report.run);
  report.bandwidth = measure_bandwidth(report.run, report.run.notes);
  if (!baseline.empty()) apply_baseline(report.bandwidth, baseline, report.run.notes);
  constexpr std::size_t kTop = 20;
  report.hotspots = find_hotspots(report.run, kTop);

  report.exposure = analyze_exposure(report.run);
  report.pipeline = analyze_pipeline(report.run);
  report.forecast = forecast_of(report);
  report.unfinished = unfinished_standings(report.run);

  note_what_is_missing(report);
  add_hang_findings(report.run, report.summary.step_time(), report.findings);
  add_straggler_findings(report.run, report.findings);
  if (report.pipeline) add_pipeline_findings(*report.pipeline, report.findings);
  add_overlap_findings(report, report.findings);
  add_idle_findings(report, report.findings);
  add_amp_findings(report.run, report.amp, report.findings);
  if (report.forecast) quote_predictions(*report.forecast, report.findings);
  // What stops training, or puts the figures in doubt, comes first. The rest go by their cost.
  std::ranges::stable_sort(report.findings, std::greater(), [](const Finding& each) {
    return std::tuple(each.severity == Severity::critical, each.id == "no_communication", each.cost,
                      each.severity);
  });
  return report;
}

}  // namespace ampscope
