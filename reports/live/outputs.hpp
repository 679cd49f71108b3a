// The forms in which `ampscope watch` gives a job's status.
#pragma once

#include <ostream>

#include "analyzers/live/status.hpp"
#include "reports/formats/page.hpp"

namespace ampscope::reports {

std::string watch_title(const Report& report);
/// For a terminal of this many columns.
Page screen_of(const JobStatus& status, const std::string& title, std::size_t width);

/// Each writes one line. `time` is Unix time in seconds.
void write_change_as_text(std::ostream& out, const LiveChange& change, double time);
void write_change_as_json(std::ostream& out, const LiveChange& change, double time);

inline constexpr std::string_view kMetricsBeginWith = "# HELP ampscope_";

/// Prometheus's text format. No label names a rank, so the number of series does not grow with the job.
void write_metrics(std::ostream& out, const JobStatus& status, std::string_view run, double time);

}  // namespace ampscope::reports
