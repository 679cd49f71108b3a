#pragma once

#include "analyzers/compare/benchmarks.hpp"
#include "analyzers/compare/breakdown.hpp"
#include "analyzers/compare/cost.hpp"
#include "analyzers/diagnosis/report.hpp"

namespace ampscope {

/// Means over steady steps and ranks, and then over repeats.
struct RunFigures {
  std::optional<double> compute;
  std::optional<double> exposed_comm;
  std::optional<double> exposed_copy;
  std::optional<double> idle;
  std::optional<double> busbw;  ///< Of all collectives, over the time that the link was busy.
  std::optional<double> skipped_share;
  std::optional<double> replays_per_step;
  std::optional<double> useful_samples_per_second;
  std::optional<double> kernels_per_step;
  std::optional<double> gradient_elements;
};

/// What is kept of one run, so that only one is in memory at a time.
struct RunProfile {
  std::optional<Estimate> estimate;  ///< Of its median step. Nothing without steps.
  std::int64_t steps = 0;
  Costs costs;
  Benchmark benchmark;
  RunFigures figures;
  Breakdown in_a_step;
  Breakdown in_whole_trace;
  std::optional<CodeTimes> code;  ///< Of the mean steady step.
  SettingTexts settings;
  JobSettings job;
  std::vector<Reading> loss;  ///< The job's. Empty if it has several, which may pull against each other.
  Findings alarms;
  std::string damage;  ///< Empty if its records are whole.
  int round = 0;       ///< Of a sweep.
};

RunProfile profile_of(const Report& report);

/// Its config, its variables but those that name a launch, its ranks and its device.
SettingTexts settings_of(const Run& run);

}  // namespace ampscope
