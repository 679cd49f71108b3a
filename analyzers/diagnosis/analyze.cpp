// The order in which a run is measured and diagnosed.
#include <algorithm>
#include <utility>

#include "analyzers/diagnosis/diagnoses.hpp"
#include "analyzers/diagnosis/failures.hpp"
#include "analyzers/diagnosis/gains.hpp"
#include "analyzers/diagnosis/report.hpp"
#include "analyzers/endings/standings.hpp"
#include "analyzers/machine/trouble.hpp"
#include "analyzers/memory/memory_use.hpp"
#include "analyzers/network/network.hpp"
#include "tracer/records/text.hpp"

namespace ampscope {
namespace {

std::optional<Forecast> forecast_of(const Figures& figures) {
  const auto step = figures.summary.step_time();
  auto workload = step > 0 ? extract_workload(figures.run, figures.layout, figures.exposure, figures.pipeline)
                           : std::nullopt;
  if (!workload) return std::nullopt;
  return make_forecast(Predictor(std::move(*workload), *step));
}

void note_what_is_missing(const Figures& figures, QualityNotes& notes) {
  const auto traced = figures.run.traced_ranks();
  if (figures.summary.steps == 0 && !figures.run.job.tests_links) notes.add("no_steps", std::ssize(traced));
  const bool communicates =
      std::ranges::any_of(traced, [](const Rank& rank) { return !rank.collectives.empty(); });
  if (!figures.lanes.empty() && !communicates && (traced.size() > 1 || figures.run.world_size > 1))
    notes.add("no_communication", std::ssize(traced));
}

Figures measure(Run measured, const std::vector<BandwidthRow>& baseline, std::optional<double> peak_tflops) {
  constexpr std::size_t kTop = 20;
  Figures figures{.run = std::move(measured), .baseline = baseline};
  const Run& run = figures.run;
  QualityNotes& notes = figures.run.notes;
  figures.summary = summarize_steps(run);
  for (const Rank& rank : run.ranks) {
    for (const Lane& lane : rank.lanes) figures.lanes.push_back({&rank, &lane, split_statistics(rank, lane)});
  }
  figures.layout = find_layout(run);
  // Its pairs pass messages as a pipeline's stages do.
  if (run.job.tests_links) figures.layout.dimensions.clear();
  figures.communication = measure_communication(run, notes);
  figures.amp = analyze_amp(run);
  figures.learning = trace_learning(run);
  figures.spikes = find_spikes(run, figures.learning);
  figures.rounding = measure_rounding(run);
  figures.ranges = measure_ranges(run);
  figures.correctness = check_correctness(run, figures.layout, figures.learning);
  figures.bandwidth = measure_bandwidth(run, notes);
  if (!baseline.empty()) figures.bandwidth = with_baseline(std::move(figures.bandwidth), baseline, notes);
  figures.hotspots = find_hotspots(run, kTop);
  figures.exposure = analyze_exposure(run, notes);
  figures.pipeline = analyze_pipeline(run, figures.layout, notes);
  figures.forecast = forecast_of(figures);
  if (figures.forecast)
    figures.critical_path =
        critical_path(run, figures.forecast->predictor.workload(), *figures.summary.step_time());
  figures.run_time = account_for_run(run, figures.summary);
  figures.modules = measure_modules(run);
  if (figures.run_time)
    figures.throughput = measure_throughput(run, figures.summary, *figures.run_time, figures.layout,
                                            figures.hotspots, peak_tflops);
  note_what_is_missing(figures, notes);
  return figures;
}

Findings find_no_communication(const Figures& figures) {
  if (!figures.run.notes.has("no_communication")) return {};
  return {{.id = FindingId::no_communication, .details = NoCommunication{}}};
}

/// The cost of products in full precision is all their time, and only the part that can be saved is lost.
std::optional<Nanoseconds> time_lost(const Finding& finding) {
  return finding.id == FindingId::fp32_matmul && finding.gain ? finding.gain->time : finding.cost;
}

Findings diagnose(const Figures& figures, Findings hang) {
  Findings findings = find_failures(figures, std::move(hang));
  for (const auto find :
       {find_no_communication, find_size_mismatch, find_stragglers, find_pipeline_losses, find_poor_overlap,
        find_idle_devices, find_stalls, find_slowdowns, find_slow_compute, find_memory_growth,
        find_learning_trouble, find_overflow_trouble, find_update_trouble, find_incorrect_training,
        find_failed_benchmarks, find_logged_trouble, find_recompiles, find_network_setup, find_slow_links})
    std::ranges::move(find(figures), std::back_inserter(findings));
  findings = with_gains(std::move(findings), figures);
  findings = with_machines(with_links(std::move(findings), figures), figures);
  findings = with_sources(std::move(findings), figures);
  for (Finding& each : findings) {
    const Needs needs = entry_of(each.id).needs;
    if (each.step && (needs == Needs::losses || needs == Needs::resumes || needs == Needs::outcomes))
      each.saved_batch =
          saved_batch_of(figures.run, *each.step, each.rank ? std::vector{*each.rank} : each.ranks);
    // A restart's step is one of an earlier attempt.
    if (const std::int64_t start = figures.correctness.resumes.last_start();
        start > 0 && each.step && each.id != FindingId::restart)
      each.job_step = saturating_add(start, *each.step);
    if (!figures.run_time) continue;
    const std::int64_t steps = figures.run_time->steps_after_warm_up;
    if (each.cost && !each.run_cost) each.run_cost = scaled_by(*each.cost, static_cast<double>(steps));
  }
  // What stops training, or puts the figures in doubt, comes first, with memory that will run out. The rest
  // go by their cost.
  std::ranges::stable_sort(findings, std::greater(), [](const Finding& each) {
    const bool stops =
        each.id == FindingId::rank_failed || each.id == FindingId::hang || each.id == FindingId::stalled;
    const bool spoils = (each.id == FindingId::loss_spike || each.id == FindingId::updates_lost ||
                         each.id == FindingId::ranks_diverged || each.id == FindingId::duplicate_data ||
                         each.id == FindingId::not_training || each.id == FindingId::bad_resume) &&
                        each.severity > Severity::info;
    return std::tuple(stops, each.severity == Severity::critical, each.id == FindingId::no_communication,
                      spoils, each.id == FindingId::memory_growth, time_lost(each), each.severity);
  });
  return with_time_saved_once(with_one_for_each_cause(std::move(findings), figures), figures);
}

}  // namespace

Report analyze(Run run, const std::vector<BandwidthRow>& baseline, std::optional<double> peak_tflops,
               std::optional<Nanoseconds> hang_after, const std::vector<LinkSample>& baseline_links) {
  Report report{measure(std::move(run), baseline, peak_tflops)};
  report.hang_after = hang_after;
  report.network =
      std::make_shared<const NetworkFigures>(measure_network(report.run, report.layout, baseline_links));
  Findings hang = find_hang(report);
  report.endings = find_endings(report.run, report.summary.step_time(), standstill_in(hang));
  blame_failed_hardware(report.run, report.endings.last);
  explain_shortages(report.run, report.layout, report.endings);
  report.memory = std::make_shared<const MemoryUse>(measure_memory(report.run, report.endings.last));
  if (report.run_time) add_attempts(*report.run_time, report.endings.earlier);
  report.unfinished = unfinished_standings(report.run);
  report.findings = diagnose(report, std::move(hang));
  report.unexplained = find_unexplained(report, report.findings);
  return report;
}

}  // namespace ampscope
