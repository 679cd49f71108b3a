#include <fmt/format.h>

#include <cmath>
#include <set>
#include <span>

#include "reports/charts/figures.hpp"

namespace ampscope::reports {
namespace {

constexpr const char* kMean = "mean";

/// Neighbouring steps are merged rather than dropped, so that no spike is lost.
std::vector<Spread> at_most(const std::vector<Spread>& spreads, std::size_t most) {
  const std::size_t width = (spreads.size() + most - 1) / most;
  std::vector<Spread> joined;
  for (std::size_t index = 0; index < spreads.size(); ++index) {
    const Spread& each = spreads[index];
    if (index % width == 0) joined.push_back({.step = each.step});
    Spread& bin = joined.back();
    bin.not_finite += each.not_finite;
    if (each.finite == 0) continue;
    bin.least = bin.finite == 0 ? each.least : std::min(bin.least, each.least);
    bin.most = bin.finite == 0 ? each.most : std::max(bin.most, each.most);
    bin.finite += each.finite;
    bin.mean += (each.mean - bin.mean) * each.finite / bin.finite;
  }
  return joined;
}

std::optional<Figure> curve_figure(const std::string& title, const std::string& name,
                                   const std::vector<Spread>& spreads) {
  constexpr std::size_t kMostPoints = 500;
  Series highest{"highest", "comm", "dashed"};
  Series lowest{"lowest", "soft", "dashed"};
  Series mean{name};
  Series not_finite{"Inf or NaN", "wait", "dots"};
  double low = std::numeric_limits<double>::max();
  double high = 0;
  bool has_range = false;
  for (const Spread& each : at_most(spreads, kMostPoints)) {
    const auto step = static_cast<double>(each.step);
    if (each.not_finite > 0) not_finite.points.push_back({step, 0, "Inf or NaN"});
    if (each.finite == 0) continue;
    highest.points.push_back({step, each.most});
    lowest.points.push_back({step, each.least});
    mean.points.push_back({step, each.mean});
    low = std::min(low, each.least);
    high = std::max(high, each.most);
    has_range = has_range || each.least < each.most;
  }
  for (Point& point : not_finite.points) point.y = high;
  std::vector<Series> series{mean, not_finite};
  if (has_range) series.insert(series.begin(), {highest, lowest});
  return plot(title, {"step", "count"}, {title, "number", low > 0 && high > 30 * low}, std::move(series));
}

std::vector<Spread> by_job_step(std::vector<Spread> spreads, const Report& report) {
  for (Spread& each : spreads) each.step += report.correctness.resumes.last_start();
  return spreads;
}

/// The job's loss, between the lowest and the highest of its ranks'.
std::vector<Spread> spreads_of(const JobLoss& loss, const Report& report) {
  const std::vector<Spread> of_ranks =
      by_job_step(spread_over_ranks(report.learning.rank_losses, loss.scaler), report);
  const double parts = report.run.job.loss_parts;
  std::vector<Spread> spreads;
  for (const auto& [step, value, applied] : loss.readings) {
    const bool is_finite = std::isfinite(value);
    Spread& spread = spreads.emplace_back(step, value, value, value, is_finite ? 1 : 0, is_finite ? 0 : 1);
    const auto ranks = std::ranges::lower_bound(of_ranks, step, {}, &Spread::step);
    if (ranks == of_ranks.end() || ranks->step != step) continue;
    spread.least = ranks->least * parts;
    spread.most = ranks->most * parts;
  }
  return spreads;
}

std::optional<Figure> figure_of(const JobLoss& loss, const Report& report) {
  return curve_figure(report.learning.losses.size() > 1 ? fmt::format("Loss: {}", loss.name) : "Loss", kMean,
                      spreads_of(loss, report));
}

}  // namespace

std::optional<Figure> loss_figure(const Report& report) {
  if (report.job_losses().empty()) return std::nullopt;
  return figure_of(report.job_losses().front(), report);
}

std::vector<Reading> learning_rates(const Report& report) {
  std::vector<Reading> rates;
  if (report.run.ranks.empty()) return rates;
  for (const Step& step : report.run.ranks.front().steps) {
    if (step.learning_rate)
      rates.push_back({report.correctness.resumes.last_start() + step.number, *step.learning_rate});
  }
  return rates;
}

std::vector<Figure> learning_figures(const Report& report) {
  constexpr std::size_t kMostOptimizers = 4;
  const Learning& learning = report.learning;
  std::vector<Figure> figures;
  const auto add = [&figures](const std::string& title, const std::vector<Spread>& spreads,
                              const std::string& name = kMean) {
    if (auto figure = curve_figure(title, name, spreads)) figures.push_back(std::move(*figure));
  };
  for (const JobLoss& loss :
       std::span(report.job_losses()).first(std::min(kMostOptimizers, learning.losses.size()))) {
    if (auto figure = figure_of(loss, report)) figures.push_back(std::move(*figure));
  }
  std::set<int> scalers;
  for (const Curve& curve : learning.norms) {
    if (scalers.size() < kMostOptimizers) scalers.insert(curve.scaler);
  }
  for (const int scaler : scalers) {
    add(scalers.size() > 1 ? fmt::format("Gradient norm, optimizer {}", scaler) : "Gradient norm",
        by_job_step(spread_over_ranks(learning.norms, scaler), report));
  }
  if (const Curve rates{.readings = learning_rates(report)}; !rates.readings.empty())
    add("Learning rate", spread_over_ranks({rates}, rates.scaler), "first rank");
  return figures;
}

}  // namespace ampscope::reports
