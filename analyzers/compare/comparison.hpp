// Everything that `ampscope compare` and `ampscope sweep` say about several runs.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "analyzers/compare/ratio.hpp"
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
  std::optional<Estimate> estimate;  ///< Nothing without steps.
  std::int64_t steps = 0;
  RunFigures figures;
  std::map<std::string, std::string> settings;
  JobSettings job;
  Findings alarms;
  std::string damage;  ///< Empty if its records are whole.
};

RunProfile profile_of(const Report& report);

/// A configuration, and its repeats.
struct Contender {
  std::string name;
  std::vector<RunProfile> runs;
};

struct ComparedRun {
  std::string name;
  std::int64_t repeats = 0;
  std::int64_t steps = 0;
  std::optional<Nanoseconds> step_time;
  std::optional<Ratio> ratio;
  RatioVerdict verdict = RatioVerdict::inconclusive;
  std::optional<int> place;  ///< 1 is the shortest step.
  std::optional<int> place_by_samples;
  RunFigures figures;
};

/// Whether both are known, and differ by more than this share of the larger.
bool differ(std::optional<double> left, std::optional<double> right, double tolerance);

struct SettingDifference {
  std::string key;
  std::vector<std::string> values;  ///< For each run; empty where it is not set.
};

/// The run did other work than the baseline, so step time alone does not rank them.
struct DifferentWork {
  std::vector<SettingDifference> settings;  ///< Each with the run's value and the baseline's.
  bool in_gradients = false;
  bool in_kernels = false;
};
struct NoSteps {};
struct TooFewSteps {};
/// A critical finding of the run.
struct Alarm {
  Finding finding;
  JobSettings job;
};
struct Damaged {
  std::string message;
};
/// Some side has one run, so noise between runs is not covered.
struct SingleRun {};

struct ComparisonWarning {
  std::size_t run = 0;  ///< An index into Comparison::runs.
  std::variant<DifferentWork, NoSteps, TooFewSteps, Alarm, Damaged, SingleRun> cause;
};

struct FailedJob {
  std::string name;
  int repeat = 0;
  int exit_code = 0;
  std::string log;
};

struct Comparison {
  std::vector<ComparedRun> runs;  ///< In the order given; the first is the baseline.
  std::vector<SettingDifference> differences;
  std::vector<ComparisonWarning> warnings;
  std::vector<FailedJob> failed;
};

Comparison compare_runs(const std::vector<Contender>& contenders);

}  // namespace ampscope
