// Everything that `ampscope report` says about a run.
#pragma once

#include <vector>

#include "analyzers/diagnosis/figures.hpp"
#include "analyzers/diagnosis/finding.hpp"

namespace ampscope {

struct Report : Figures {
  std::vector<RankStanding> unfinished;
  Findings findings;  ///< Worst first.
  std::vector<Unexplained> unexplained;

  /// Whether a finding that needs this would have been found.
  bool shows(Needs needs) const;
};

/// `baseline` is the bandwidth of a benchmark on the same machines, or empty, and `baseline_links` are the
/// links that it timed. `peak_tflops` replaces a device's own, and `hang_after` the time that a live job must
/// stand still to count as hung.
Report analyze(Run run, const std::vector<BandwidthRow>& baseline = {},
               std::optional<double> peak_tflops = {}, std::optional<Nanoseconds> hang_after = {},
               const std::vector<LinkSample>& baseline_links = {});

}  // namespace ampscope
