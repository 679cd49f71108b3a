// Everything that `ampscope compare` and `ampscope sweep` say about several runs.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "analyzers/compare/scale.hpp"
#include "analyzers/diff/losses.hpp"

namespace ampscope {

struct ComparedRun {
  std::string name;
  std::int64_t repeats = 0;
  std::int64_t steps = 0;
  std::optional<Nanoseconds> step_time;
  std::optional<Ratio> ratio;  ///< Of the median step.
  std::optional<double> cost;  ///< In nanoseconds for each of the comparison's unit.
  std::optional<Ratio> cost_ratio;
  bool applies_nothing = false;
  bool has_failed = false;  ///< It has no place, wins no size, and is never `faster` or `same`.
  RatioVerdict verdict = RatioVerdict::inconclusive;
  std::optional<int> place;  ///< 1 is the best.
  std::optional<int> place_by_samples;
  bool dropped = false;  ///< By a sweep, before its last round.
  RunFigures figures;
  /// Against the baseline: in the mean step, or in the whole trace if either has no steps.
  std::vector<PartChange> changes;
  bool changes_of_whole_trace = false;
  /// The line that has much of the difference. Its time is negative if it is one of the baseline's.
  std::optional<CodeLine> line;

  const std::optional<Ratio>& judged(Basis by) const { return by == Basis::cost ? cost_ratio : ratio; }
};

/// Which of several benchmarks' settings suits a job. Indices and lists follow Comparison::runs.
struct JobChoice {
  bool has_steps = true;  ///< If not, the times are of its whole trace.
  std::optional<Nanoseconds> step;
  std::size_t present = 0;  ///< The one that the job is taken to have run with.
  /// The present one, unless it failed or another is better by more than the margin. Nothing if all failed.
  std::optional<std::size_t> best;
  std::optional<Nanoseconds> recorded_transfer;  ///< What the same messages took in the job.
  bool is_other_link = false;  ///< That is too far from the present one's time to predict a gain.
  double covered_share = 0;
  double extrapolated_share = 0;
  Interval sizes;
  std::vector<Nanoseconds> transfers;
  std::vector<std::optional<Nanoseconds>> step_gains;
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
struct NothingApplied {};
struct NoCommonSizes {};
/// A benchmark and the baseline share only some of their sizes.
struct FewerSizes {
  std::size_t shared = 0;
  std::size_t in_either = 0;
};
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

/// The run is faster than another, and learned less in the same steps.
struct WorseLoss {
  std::size_t slower_run = 0;
  LossGap gap;  ///< Its first run is the faster one.
};

struct ComparisonWarning {
  std::size_t run = 0;  ///< An index into Comparison::runs.
  std::variant<DifferentWork, NoSteps, TooFewSteps, Alarm, Damaged, SingleRun, NothingApplied, NoCommonSizes,
               FewerSizes, WorseLoss>
      cause;
};

struct FailedJob {
  std::string name;
  int repeat = 0;
  int exit_code = 0;
  std::string log;
};

struct Comparison {
  Basis by = Basis::cost;
  CostUnit cost_unit = CostUnit::step;
  bool sequential = false;
  std::vector<ComparedRun> runs;  ///< In the order given; the first is the baseline.
  std::vector<SettingDifference> differences;
  std::vector<ComparisonWarning> warnings;
  std::vector<FailedJob> failed;

  /// These are of benchmarks.
  std::size_t sizes_in_cost = 0;
  std::vector<SizeResult> by_size;
  std::vector<Crossover> crossovers;
  std::optional<JobChoice> for_job;
};

Comparison compare_runs(const std::vector<Contender>& contenders, const Judging& judging = {});

}  // namespace ampscope
