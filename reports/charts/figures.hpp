// The figures of the HTML format, as data that reports/charts/html/figures.js draws. Each is thinned or
// binned to a fixed size, whatever the size of the run.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "analyzers/diagnosis/report.hpp"
#include "reports/formats/page.hpp"

namespace ampscope::reports {

struct Axis {
  std::string name;
  const char* unit = "number";  ///< "time", "bytes", "rate", "scale", "count" or "number".
  bool log = false;
};

struct Point {
  double x = 0;
  double y = 0;
  std::string note;
};

struct Series {
  std::string name;
  const char* tone = "compute";  ///< A colour of page.css.
  const char* shape = "line";    ///< "line", "dashed", "steps" or "dots".
  std::vector<Point> points;
};

/// Each of these gives nothing if there is nothing to draw.
std::optional<Figure> plot(std::string caption, const Axis& x, const Axis& y, std::vector<Series> series);
struct BarPart {
  std::string name;
  const char* tone = "compute";
};
struct Bar {
  std::string name;
  std::vector<Nanoseconds> times;  ///< One for each part.
};
std::optional<Figure> bars(std::string caption, std::vector<BarPart> parts, std::vector<Bar> rows);
std::optional<Figure> split_bars(std::string caption, const std::vector<std::pair<std::string, Split>>& rows);

std::optional<Figure> run_bar(const RunTime& run_time);
std::optional<Figure> step_time_figure(const RunTime& run_time, const Run& run);
std::optional<Figure> module_bars(const std::vector<const ModuleResult*>& modules);

/// Those of the first rank's first optimizer, by the job's own steps.
std::vector<Reading> learning_rates(const Report& report);
/// The job's first loss.
std::optional<Figure> loss_figure(const Report& report);
/// The mean and the range over ranks, for each optimizer.
std::vector<Figure> learning_figures(const Report& report);

/// These refer to the report.
std::optional<Figure> scale_figure(const Report& report);
std::optional<Figure> bandwidth_figure(const Report& report);
std::optional<Figure> timeline_figure(const Report& report);

/// What to collect so that timeline_figure has something to show.
std::vector<std::int64_t> timeline_steps(const StepSummary& summary);
std::size_t timeline_segments(std::size_t ranks);

inline void add_figure(Section& section, std::optional<Figure> figure) {
  if (figure) section.blocks.emplace_back(std::move(*figure));
}

}  // namespace ampscope::reports
