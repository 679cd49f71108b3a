#include "reports/charts/figures.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>
#include <span>

#include "reports/formats/json_writer.hpp"
#include "reports/wording/units.hpp"

namespace ampscope::reports {
namespace {

/// Keeps at most `most`, evenly spaced, with the first and the last.
template <typename Item>
void thin(std::vector<Item>& items, std::size_t most) {
  if (items.size() <= most) return;
  for (std::size_t index = 1; index < most; ++index) {
    if (const std::size_t from = index * (items.size() - 1) / (most - 1); from != index)
      items[index] = std::move(items[from]);
  }
  items.resize(most);
}

void write_series(JsonWriter& json, const Series& series) {
  json.fields({{"name", series.name}, {"tone", series.tone}, {"shape", series.shape}});
  json.array("points", [&] {
    for (const Point& point : series.points)
      json.values({}, std::array<Value, 3>{point.x, point.y, point.note});
  });
}

/// Keeps the lowest and the highest of each run of neighbours, so that no peak is lost, and both ends.
void keep_extremes(std::vector<Point>& points, std::size_t most) {
  if (points.size() <= most) return;
  const std::size_t width = 2 * points.size() / most + 1;
  std::set<std::size_t> places{0, points.size() - 1};
  for (std::size_t first = 0; first < points.size(); first += width) {
    const auto run = std::span(points).subspan(first, std::min(width, points.size() - first));
    const auto [lowest, highest] = std::ranges::minmax_element(run, {}, &Point::y);
    for (const auto extreme : {lowest, highest})
      places.insert(first + static_cast<std::size_t>(extreme - run.begin()));
  }
  std::vector<Point> kept;
  kept.reserve(places.size());
  for (const std::size_t place : places) kept.push_back(std::move(points[place]));
  points = std::move(kept);
}

}  // namespace

std::optional<Figure> plot(std::string caption, const Axis& x, const Axis& y, std::vector<Series> series) {
  constexpr std::size_t kMostSeries = 16;
  constexpr std::size_t kMostPoints = 1000;
  const auto fits = [](const Axis& axis, double value) {
    return std::isfinite(value) && (!axis.log || value > 1e-300);
  };
  for (Series& each : series) {
    std::erase_if(each.points, [&](const Point& point) { return !fits(x, point.x) || !fits(y, point.y); });
    keep_extremes(each.points, kMostPoints);
  }
  std::erase_if(series, [](const Series& each) { return each.points.empty(); });
  thin(series, kMostSeries);
  if (series.empty()) return std::nullopt;
  return Figure{std::move(caption), [x, y, series = std::move(series)](JsonWriter& json) {
                  json.value("type", "plot");
                  for (const auto& [key, axis] : {std::pair("x", x), {"y", y}})
                    json.row(key, {{"name", axis.name}, {"unit", axis.unit}, {"log", axis.log}});
                  json.array("series", [&] {
                    for (const Series& each : series) json.object({}, [&] { write_series(json, each); });
                  });
                }};
}

std::optional<Figure> bars(std::string caption, std::vector<BarPart> parts, std::vector<Bar> rows) {
  constexpr std::size_t kMostRows = 512;
  thin(rows, kMostRows);
  if (rows.empty()) return std::nullopt;
  return Figure{std::move(caption), [parts = std::move(parts), rows = std::move(rows)](JsonWriter& json) {
                  json.value("type", "bars");
                  json.array("parts", [&] {
                    for (const BarPart& part : parts)
                      json.values({}, std::array<Value, 2>{part.name, part.tone});
                  });
                  json.array("rows", [&] {
                    for (const Bar& row : rows) {
                      json.object({}, [&] {
                        json.value("name", row.name);
                        json.values("values", row.times);
                      });
                    }
                  });
                }};
}

std::optional<Figure> split_bars(std::string caption,
                                 const std::vector<std::pair<std::string, Split>>& rows) {
  std::vector<Bar> splits;
  splits.reserve(rows.size());
  for (const auto& [name, split] : rows)
    splits.push_back({name, {split.compute, split.exposed_comm, split.exposed_copy, split.idle}});
  return bars(
      std::move(caption),
      {{"compute", "compute"}, {"exposed comm", "comm"}, {"exposed copies", "copy"}, {"idle", "idle"}},
      std::move(splits));
}

std::optional<Figure> scale_figure(const Report& report) {
  const AmpResult& amp = report.amp;
  // Apex's log has no step numbers, so there the axis counts the changes of the scale.
  const bool by_step =
      std::ranges::any_of(amp.scale_history, [](const ScalePoint& point) { return point.step.has_value(); });
  std::map<int, Series> scalers;
  double step = 0;
  for (const ScalePoint& point : amp.scale_history) {
    Series& series =
        scalers
            .try_emplace(point.scaler, Series{amp.scalers.size() > 1 ? fmt::format("scaler {}", point.scaler)
                                                                     : "loss scale",
                                              point.scaler % 2 == 0 ? "compute" : "copy", "steps"})
            .first->second;
    step = by_step ? (point.step ? static_cast<double>(*point.step) : step)
                   : static_cast<double>(series.points.size());
    series.points.push_back({step, point.scale});
  }
  std::vector<Series> series;
  const auto steps = slowest_durations(report.run.ranks, false);
  for (auto& [scaler, each] : scalers) {
    if (!steps.empty())
      each.points.push_back({static_cast<double>(steps.rbegin()->first), each.points.back().y});
    series.push_back(std::move(each));
  }
  for (const auto& [outcome, tone] : {std::pair(Outcome::skipped, "wait"), {Outcome::replayed, "comm"}}) {
    Series& marks = series.emplace_back(Series{std::string(name_of(outcome)), tone, "dots"});
    for (const OverflowEvent& event : amp.overflows) {
      const auto scale = event.scale ? event.scale : event.next_scale;
      if (event.outcome == outcome && event.step && scale)
        marks.points.push_back({static_cast<double>(*event.step), *scale, std::string(name_of(event.kind))});
    }
  }
  return plot("Loss scale", {by_step ? "step" : "change", "count"}, {"scale", "scale", true},
              std::move(series));
}

std::optional<Figure> bandwidth_figure(const Report& report) {
  static constexpr const char* kTones[] = {"comm", "compute", "copy", "wait", "warning", "info"};
  std::map<CollectiveOp, Series> measured;
  Series combined{"concurrent collectives combined", "soft", "dots"};
  for (const BandwidthRow& row : report.bandwidth) {
    if (!row.busbw) continue;
    Series& series = measured
                         .try_emplace(row.op, Series{std::string(name_of(row.op)),
                                                     kTones[measured.size() % std::size(kTones)], "dots"})
                         .first->second;
    series.points.push_back(
        {static_cast<double>(*row.bytes), *row.busbw,
         fmt::format("{} of {}{}", counted(row.count, "call"), duration_text(*row.transfer),
                     row.lower_bound ? "; a lower bound" : "")});
    if (row.combined_busbw && 2 * row.concurrent > row.count)
      combined.points.push_back({static_cast<double>(*row.bytes), *row.combined_busbw});
  }
  std::vector<Series> series{combined};
  for (auto& [op, each] : measured) {
    Series baseline{fmt::format("{} baseline", name_of(op)), each.tone, "dashed"};
    for (const BandwidthRow& row : report.baseline) {
      if (row.op == op) baseline.points.push_back({static_cast<double>(*row.bytes), *row.busbw});
    }
    series.push_back(std::move(baseline));
    series.push_back(std::move(each));
  }
  return plot(report.baseline.empty() ? "Bus bandwidth" : "Bus bandwidth; the baseline is dashed",
              {"message size", "bytes", true}, {"busbw", "rate"}, std::move(series));
}

}  // namespace ampscope::reports
