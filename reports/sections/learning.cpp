#include <fmt/format.h>
#include <fmt/ranges.h>

#include "reports/charts/figures.hpp"
#include "reports/sections/topic.hpp"
#include "reports/wording/names.hpp"
#include "reports/wording/units.hpp"

namespace ampscope::reports {
namespace {

Table<Spike> spikes_table() {
  using R = const Spike&;
  const auto value = [](std::string_view key, double Spike::* member) {
    return Column<Spike>{key, member, key, Unit::magnitude,
                         [member](R each) { return value_text(each.*member); }};
  };
  return {
      "spikes",
      {{"step", &Spike::step},
       {"signal", &Spike::signal, "spike in", Unit::text,
        [](R each) { return each.signal == Signal::loss ? "loss" : "gradient norm"; }},
       {"scaler", &Spike::scaler},
       {"rank", [](R each) { return each.first_ranks.empty() ? Value() : Value(each.first_ranks.front()); }},
       {"cause", &Spike::cause, "cause", Unit::text, [](R each) { return cause_text(each.cause); }},
       value("usual", &Spike::usual),
       value("peak", &Spike::peak),
       {"finite", [](R each) { return std::isfinite(each.peak); }},
       {"ranks_reached", &Spike::ranks_reached, "ranks reached"},
       {"recovered", &Spike::recovered},
       {"recovered_at", &Spike::recovered_at, "recovered at step"},
       {"saved_batch", &Spike::saved_batch},
       {"name", &Spike::name}},
      [](JsonWriter& json, R each) { json.values("ranks", each.first_ranks); }};
}

Table<LayerRounding> rounding_table() {
  return {"lost_updates",
          {{"module", &LayerRounding::module, "layer", Unit::text},
           {"dtype", &LayerRounding::dtype, "dtype", Unit::text},
           {"weights", [](const LayerRounding& each) { return std::llround(each.weights); },
            "weights with a gradient"},
           {"lost_share", &LayerRounding::lost_share, "unchanged", Unit::share}}};
}

struct BatchRow : SavedBatch {
  RankNumber rank;
};

struct LossRow : Reading {
  const JobLoss* of = nullptr;
};

DataTable losses_table(const std::vector<JobLoss>& losses) {
  const Table<LossRow> table{"losses",
                             {{"step", &Reading::step},
                              {"name", [](const LossRow& each) { return each.of->name; }},
                              {"loss", &Reading::value},
                              {"finite", [](const LossRow& each) { return std::isfinite(each.value); }}}};
  return table.data([&losses](const auto& take) {
    for (const JobLoss& loss : losses) {
      for (const Reading& reading : loss.readings) take({reading, &loss});
    }
  });
}

std::vector<DataTable> tables(const Report& report) {
  const Table<BatchRow> batches{
      "saved_batches", {{"step", &SavedBatch::step}, {"rank", &BatchRow::rank}, {"path", &SavedBatch::path}}};
  return {losses_table(report.job_losses()), spikes_table().data(report.spikes),
          rounding_table().data(report.rounding.layers), batches.data([&report](const auto& take) {
            for (const Rank& rank : report.run.ranks) {
              for (const SavedBatch& batch : rank.numerics.saved_batches) take({batch, rank.number});
            }
          })};
}

std::string ends_text(std::string_view name, const Reading& first, const Reading& last) {
  const auto text = [](double value) { return std::isfinite(value) ? value_text(value) : "Inf or NaN"; };
  return fmt::format("{} {} at step {}, {} at step {}", name, text(first.value), first.step, text(last.value),
                     last.step);
}

std::string norm_text(const std::vector<Curve>& curves, std::int64_t first_step) {
  const std::vector<Spread> spreads = spread_over_ranks(curves, curves.front().scaler);
  const auto reading = [first_step](const Spread& each) {
    return Reading{first_step + each.step,
                   each.not_finite > 0 ? std::numeric_limits<double>::quiet_NaN() : each.mean};
  };
  return ends_text("gradient norm", reading(spreads.front()), reading(spreads.back()));
}

void add_to_page(PageWriter& page, const Report& report) {
  const Learning& learning = report.learning;
  if (learning.losses.empty() && learning.norms.empty()) return;
  // The short report of a run with a loss scale shows the section on overflows instead.
  if (!page.is_full() && report.amp.final_scale) return;
  std::vector<std::string> parts;
  constexpr std::size_t kMostLosses = 3;
  for (const JobLoss& loss :
       std::span(report.job_losses()).first(std::min(kMostLosses, learning.losses.size())))
    parts.push_back(ends_text(loss.name, loss.readings.front(), loss.readings.back()));
  if (!learning.norms.empty() && (page.is_full() || parts.empty()))
    parts.push_back(norm_text(learning.norms, report.correctness.resumes.last_start()));
  if (const std::vector<Reading> rates = learning_rates(report); page.is_full() && !rates.empty())
    parts.push_back(ends_text("learning rate", rates.front(), rates.back()));
  if (learning.clipped_share)
    parts.push_back(fmt::format("{} of steps clipped", percent_text(*learning.clipped_share)));
  Section& section = page.add_section("Loss and gradients", fmt::to_string(fmt::join(parts, "; ")));
  if (!page.is_full()) return;

  constexpr std::size_t kMostRows = 50;
  for (Figure& figure : learning_figures(report)) section.blocks.emplace_back(std::move(figure));
  if (!report.spikes.empty()) {
    const auto rows =
        heaviest(report.spikes, kMostRows, [](const Spike& each) { return !std::isfinite(each.peak); });
    page.add_table(
        section,
        spikes_table().text(rows, {"step", "signal", "rank", "cause", "usual", "peak", "recovered_at"}),
        report.spikes.size(), "spike");
  }
  if (report.rounding.avoidable_share > 0) {
    const auto rows = heaviest(report.rounding.layers, kMostRows, &LayerRounding::lost_share);
    TextTable table = rounding_table().text(rows, {"module", "dtype", "weights", "lost_share"});
    table.caption = "Weights that an update left unchanged";
    page.add_table(section, std::move(table), report.rounding.layers.size(), "layer");
  }
}

}  // namespace

const Topic kLearning{tables, nullptr, add_to_page};

}  // namespace ampscope::reports
