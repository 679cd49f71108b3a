#include <algorithm>

#include "analyzers/diagnosis/diagnoses.hpp"
#include "tracer/records/text.hpp"

namespace ampscope {
namespace {

using namespace thresholds;

std::optional<Finding> waits_for_data(const Figures& figures) {
  std::vector<Nanoseconds> waits;
  for (const LoggedSteps& line : figures.run.timed_lines) {
    if (line.data_time >= 0 && line.data_time <= line.step_time) waits.push_back(*line.data_time);
  }
  const std::optional<Nanoseconds> step = figures.summary.step_time();
  // The first batches are slow in any job.
  if (waits.size() < kFewestTimes || !step) return std::nullopt;
  const Nanoseconds wait = std::min(*lower_median(std::move(waits)), *step);
  if (share(wait, *step) < kLargeShare) return std::nullopt;
  return Finding{.id = FindingId::slow_input,
                 .severity = severity_of(wait, *step),
                 .cost = wait,
                 .phase = Phase::data,
                 .details = LoggedDataWait{*step}};
}

/// Retries in most steps slow them all, so no step stands out from the others.
std::optional<Finding> retries_allocations(const Figures& figures) {
  AllocatorRetries all;
  std::optional<std::int64_t> first;
  for (const LoggedSteps& line : figures.run.timed_lines) {
    all.steps = saturating_add(all.steps, line.count);
    if (!(line.allocator_retries > 0)) continue;
    all.retries = saturating_add(all.retries, *line.allocator_retries);
    if (!first) first = line.step;
  }
  if (all.retries < kLastingStreak || share(all.retries, all.steps) < kRetriesPerStep) return std::nullopt;
  return Finding{.id = FindingId::stalls, .step = first, .cause = Cause::allocator, .details = all};
}

}  // namespace

Findings find_logged_trouble(const Figures& figures) {
  std::vector<std::optional<Finding>> all{waits_for_data(figures), retries_allocations(figures)};
  Findings findings;
  for (std::optional<Finding>& each : all) {
    if (each) findings.push_back(std::move(*each));
  }
  return findings;
}

}  // namespace ampscope
