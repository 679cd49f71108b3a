#pragma once

#include <vector>

#include "analyzers/cross_rank/collector.hpp"
#include "analyzers/measure/bandwidth.hpp"
#include "tracer/records/sink.hpp"

namespace ampscope::cli {

/// Reads the sources on all cores, with a progress bar if standard error is a terminal.
void read_sources(const std::vector<Source>& sources, Sink& sink);

Run read_run(const std::vector<Source>& sources, const CollectOptions& options = {});

/// For a command whose output has no place for data quality.
void warn_of_damage(const Run& run);

struct Baseline {
  std::vector<BandwidthRow> bandwidth;
  std::vector<LinkSample> links;
};

/// What --baseline names; nothing for an empty path.
Baseline read_baseline(const std::string& path);

}  // namespace ampscope::cli
