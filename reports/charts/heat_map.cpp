#include "reports/charts/heat_map.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "analyzers/diagnosis/report.hpp"
#include "reports/formats/json_writer.hpp"

namespace ampscope::reports {
namespace {

/// At two bytes a cell, a measure then takes 0.4 MB at most.
constexpr std::size_t kMostRows = 1024;
constexpr std::size_t kMostColumns = 200;

/// Two base64url digits a cell: 0 for no time, 1 for under a microsecond, and from there 120 levels to each
/// doubling. That reaches 5 hours, and is within 0.3%.
std::string encoded(const std::vector<std::optional<Nanoseconds>>& cells) {
  constexpr std::string_view kDigits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
  std::string text;
  for (const std::optional<Nanoseconds>& time : cells) {
    std::size_t level = time ? 1 : 0;
    if (time >= 1000)
      level = 2 + static_cast<std::size_t>(std::lround(120 * std::log2(static_cast<double>(*time) / 1000)));
    level = std::min(level, kDigits.size() * kDigits.size() - 1);
    text += {kDigits[level / kDigits.size()], kDigits[level % kDigits.size()]};
  }
  return text;
}

struct Measure {
  const char* name;
  std::optional<Nanoseconds> (*time_of)(const Step&, const std::optional<Split>&);
};

constexpr Measure kOwnTime{
    "step time minus exposed comm", [](const Step& step, const std::optional<Split>& split) {
      return split ? std::optional(step.time.length() - split->exposed_comm) : std::nullopt;
    }};
constexpr Measure kBeforeBackward{
    "data loading and forward", [](const Step& step, const std::optional<Split>& /*split*/) {
      const Nanoseconds time = step.phases[Phase::data] + step.phases[Phase::forward];
      return step.phases[Phase::forward] > 0 ? std::optional(time) : std::nullopt;
    }};
constexpr Measure kStepTime{"step time", [](const Step& step, const std::optional<Split>& /*split*/) {
                              return std::optional(step.time.length());
                            }};
constexpr Measure kExposedComm{"exposed comm", [](const Step& /*step*/, const std::optional<Split>& split) {
                                 return split ? std::optional(split->exposed_comm) : std::nullopt;
                               }};

/// The first is shown first. Outside windows of detail exposed comm is unknown, and the time before the
/// backward pass is what tells ranks apart.
std::vector<Measure> measures_for(const Report& report) {
  if (report.summary.windows.steps_without > 0) return {kBeforeBackward, kStepTime, kOwnTime, kExposedComm};
  return {kOwnTime, kStepTime, kExposedComm, kBeforeBackward};
}

HeatMap heat_map_of(const std::vector<const Rank*>& ranks, const Report& report) {
  std::vector<RankNumber> numbers;
  numbers.reserve(ranks.size());
  for (const Rank* rank : ranks) numbers.push_back(rank->number);
  std::vector<std::int64_t> steps;
  for (const auto& [number, duration] : slowest_durations(report.run.ranks, false)) steps.push_back(number);
  const std::vector<Measure> measures = measures_for(report);
  std::vector<std::string> names;
  names.reserve(measures.size());
  for (const Measure& measure : measures) names.emplace_back(measure.name);

  HeatMap map(std::move(numbers), steps, names);
  for (std::size_t row = 0; row < ranks.size(); ++row) {
    for (std::size_t index = 0; index < ranks[row]->steps.size(); ++index) {
      const Step& step = ranks[row]->steps[index];
      if (step.cut_short) continue;
      const auto column =
          static_cast<std::size_t>(std::ranges::lower_bound(steps, step.number) - steps.begin());
      const std::optional<Split> split = ranks[row]->split_of(index);
      for (std::size_t measure = 0; measure < measures.size(); ++measure) {
        if (const auto time = measures[measure].time_of(step, split))
          map.add(measure, row, column, *time, step.steady);
      }
    }
  }
  return map;
}

}  // namespace

HeatMap::HeatMap(std::vector<RankNumber> ranks, std::vector<std::int64_t> steps,
                 const std::vector<std::string>& measures)
    : ranks_(std::move(ranks)),
      steps_(std::move(steps)),
      rows_(ranks_.size(), kMostRows),
      columns_(steps_.size(), kMostColumns) {
  for (const std::string& measure : measures) {
    Layer& layer = layers_.emplace_back(Layer{measure});
    layer.cells.resize(rows_.size() * columns_.size());
    layer.sums.resize(ranks_.size());
  }
}

void HeatMap::add(std::size_t measure, std::size_t rank, std::size_t step, Nanoseconds time, bool is_steady) {
  Layer& layer = layers_[measure];
  std::optional<Nanoseconds>& cell =
      layer.cells[rank / rows_.width * columns_.size() + step / columns_.width];
  cell = std::max(cell.value_or(time), time);
  if (!is_steady) return;
  layer.sums[rank].time += static_cast<double>(time);
  ++layer.sums[rank].steps;
}

void HeatMap::write(JsonWriter& json) const {
  json.value("type", "heat");
  json.array("rows", [&] {
    for (std::size_t row = 0; row < rows_.size(); ++row) {
      const RankNumber first = ranks_[rows_.first(row)];
      const RankNumber last = ranks_[rows_.last(row)];
      json.value({}, first == last ? fmt::format("rank {}", first.value)
                                   : fmt::format("ranks {}-{}", first.value, last.value));
    }
  });
  json.array("columns", [&] {
    for (std::size_t column = 0; column < columns_.size(); ++column)
      json.values({}, std::array{steps_[columns_.first(column)], steps_[columns_.last(column)]});
  });
  json.array("layers", [&] {
    for (const Layer& layer : layers_) {
      if (std::ranges::any_of(layer.cells, [](const auto& cell) { return cell.has_value(); }))
        json.object({}, [&] { write_layer(json, layer); });
    }
  });
}

void HeatMap::write_layer(JsonWriter& json, const Layer& layer) const {
  std::vector<std::optional<Nanoseconds>> means(rows_.size());
  for (std::size_t rank = 0; rank < ranks_.size(); ++rank) {
    const Sum& sum = layer.sums[rank];
    if (sum.steps == 0) continue;
    const auto mean = static_cast<Nanoseconds>(sum.time / static_cast<double>(sum.steps));
    std::optional<Nanoseconds>& highest = means[rank / rows_.width];
    highest = std::max(highest.value_or(mean), mean);
  }
  json.fields({{"name", layer.measure}, {"cells", encoded(layer.cells)}});
  json.values("means", means);
}

std::optional<Figure> heat_map(const Report& report) {
  std::vector<const Rank*> ranks;
  for (const Rank& rank : report.run.ranks) {
    if (!rank.steps.empty()) ranks.push_back(&rank);
  }
  // The chart of step time shows all that there is of one rank.
  if (ranks.size() < 2 || report.summary.steps < 2 || !report.summary.duration) return std::nullopt;
  return Figure{
      "A straggler's row has the strongest colour: it has the most time outside communication, while the "
      "other ranks wait "
      "for it. A cell that covers several steps or ranks shows the highest of them.",
      [ranks, &report](JsonWriter& json) { heat_map_of(ranks, report).write(json); }};
}

}  // namespace ampscope::reports
