#include "analyzers/diff/diff.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "reports/charts/figures.hpp"
#include "reports/documents.hpp"
#include "reports/formats/json_writer.hpp"
#include "reports/formats/table.hpp"
#include "reports/wording/diffs.hpp"
#include "reports/wording/units.hpp"

namespace ampscope::reports {
namespace {

/// One kind of thing that both runs have.
struct Compared {
  std::string_view what;
  std::int64_t steps = 0;
  std::int64_t first_step = 0;
  std::int64_t last_step = 0;
  std::optional<std::int64_t> differs_from;
  std::optional<double> largest_error;
};

Compared compared_of(std::string_view what, const std::set<std::int64_t>& steps,
                     const std::optional<Difference>& first) {
  if (steps.empty()) return {what};
  return {what, std::ssize(steps), *steps.begin(), *steps.rbegin(),
          first ? std::optional(first->step) : std::nullopt};
}

Compared compared_of(std::string_view what, const PairedCurve& curve) {
  if (curve.empty()) return {what};
  Compared row{what, std::ssize(curve), curve.front().step, curve.back().step, std::nullopt, 0};
  for (const PairedReading& each : curve) {
    if (each.error() > 0 && !row.differs_from) row.differs_from = each.step;
    row.largest_error = std::max(*row.largest_error, each.error());
  }
  return row;
}

std::vector<Compared> all_compared(const Diff& diff) {
  const auto of = [](std::string_view what, const Tally& tally) {
    return compared_of(what, tally.steps, tally.first);
  };
  const DigestTallies& digests = diff.digests;
  std::vector rows{
      digests.batches.steps.empty() ? of("samples", digests.samples) : of("batches", digests.batches),
      of("random_state", digests.random_states), of("weights", digests.weights)};
  for (const PairedCurve& loss : diff.losses) rows.push_back(compared_of("loss", loss));
  const TensorComparison& tensors = diff.tensors;
  // Sums over ranks have no bits to compare, so only the table of modules speaks for them.
  Compared modules = compared_of("modules", tensors.steps,
                                 tensors.first_bits ? tensors.first_bits : tensors.beyond_rounding);
  for (const ModuleErrors& each : tensors.modules)
    modules.largest_error = std::max({modules.largest_error, each.forward, each.backward, each.gradient});
  rows.insert(rows.end(),
              {modules, of("gradients", digests.gradients), compared_of("gradient_norm", diff.norms),
               of("learning_rate", digests.learning_rates)});
  std::erase_if(rows, [](const Compared& row) { return row.steps == 0; });
  return rows;
}

template <typename Row>
Column<Row> error_column(std::string_view key, std::optional<double> Row::* error, std::string_view heading) {
  return {key, error, heading, Unit::magnitude,
          [error](const Row& row) { return row.*error ? error_text(*(row.*error)) : "-"; }};
}

Table<Compared> compared_table() {
  const auto spaced = [](const Compared& row) {
    std::string text(row.what);
    std::ranges::replace(text, '_', ' ');
    return text;
  };
  return {"compared",
          {{"what", &Compared::what, "what", Unit::text, spaced},
           {"steps", &Compared::steps},
           {"first_step", &Compared::first_step, "first"},
           {"last_step", &Compared::last_step, "last"},
           {"differs_from", &Compared::differs_from, "differs from step"},
           error_column("largest_error", &Compared::largest_error, "largest error")}};
}

Table<ModuleErrors> modules_table() {
  return {"modules",
          {{"module", &ModuleErrors::module, "module", Unit::text},
           error_column("weights_error", &ModuleErrors::weights, "weights"),
           error_column("forward_error", &ModuleErrors::forward, "output"),
           error_column("backward_error", &ModuleErrors::backward, "input's gradient"),
           error_column("gradient_error", &ModuleErrors::gradient, "weights' gradient")}};
}

Table<DiffedRun> runs_table() {
  using R = const DiffedRun&;
  return {"runs",
          {{"name", &DiffedRun::name, "run", Unit::text},
           {"dtype", [](R run) { return run.job.dtype; }, "type", Unit::text},
           {"ranks", &DiffedRun::ranks},
           {"micro_batches", [](R run) { return run.job.micro_batches; }, "micro-batches"},
           {"sharding", [](R run) { return run.job.sharding; }, "sharding", Unit::text},
           {"steps", &DiffedRun::steps}}};
}

struct LossRow : PairedReading {
  std::string_view name;
};

/// The result holds a reference to the diff.
DataTable losses_of(const Diff& diff) {
  using R = const LossRow&;
  const Table<LossRow> table{"losses",
                             {{"step", &LossRow::step},
                              {"name", &LossRow::name},
                              {"a", [](R row) { return row.values[0]; }},
                              {"b", [](R row) { return row.values[1]; }}}};
  return table.data([&diff](const auto& take) {
    for (std::size_t index = 0; index < diff.losses.size(); ++index) {
      for (const PairedReading& each : diff.losses[index]) take({each, diff.loss_names[index]});
    }
  });
}

void add_loss_figures(Section& section, const Diff& diff) {
  std::vector<Series> curves;
  for (std::size_t run = 0; run < 2; ++run) {
    for (const JobLoss& loss : diff.runs[run].losses) {
      const std::string& name = diff.runs[run].name;
      Series& series = curves.emplace_back(diff.runs[run].losses.size() > 1 ? name + ": " + loss.name : name,
                                           run == 0 ? "compute" : "comm", run == 0 ? "line" : "dashed");
      for (const Reading& each : loss.readings)
        series.points.push_back({static_cast<double>(each.step), each.value});
    }
  }
  add_figure(section, plot("Loss", {"step", "count"}, {"loss"}, std::move(curves)));
  if (diff.losses.empty()) return;
  Series errors{"relative difference", "wait", "dots"};
  for (const PairedReading& each : diff.losses.front())
    errors.points.push_back({static_cast<double>(each.step), each.error()});
  add_figure(section, plot("Difference between the losses", {"step", "count"},
                           {"relative difference", "number", true}, {errors}));
}

Section verdict_section(const Diff& diff) {
  Section section{"Verdict", headline_of(diff)};
  std::vector<std::string> messages;
  for (const std::optional<Difference>* each : {&diff.first_bits, &diff.beyond_rounding}) {
    // The first bit is not worth a line where the same place is also beyond rounding.
    const bool is_covered = each == &diff.first_bits && *each && diff.beyond_rounding &&
                            diff.beyond_rounding->step == (*each)->step &&
                            diff.beyond_rounding->module == (*each)->module &&
                            diff.beyond_rounding->what <= (*each)->what;
    if (*each && !is_covered) messages.push_back(message_of(**each, diff));
  }
  if (messages.size() == 2)
    messages = {"First bits to differ. " + messages[0], "Beyond rounding. " + messages[1]};
  std::ranges::move(remarks_on(diff), std::back_inserter(messages));
  for (std::string& message : messages) section.blocks.emplace_back(Bullet{std::move(message)});
  add_loss_figures(section, diff);
  return section;
}

/// One screen has the modules that lead up to the first difference, or else those with the largest errors.
Section modules_section(const Diff& diff, bool full) {
  constexpr std::size_t kMostRows = 12;
  const std::vector<ModuleErrors>& modules = diff.tensors.modules;
  const auto named = std::ranges::find(modules, diff.first ? diff.first->module : "", &ModuleErrors::module);
  const auto rows = heaviest(modules, full ? modules.size() : kMostRows, [&](const ModuleErrors& row) {
    return named != modules.end() ? -std::abs(static_cast<double>(&row - &*named))
                                  : std::max({row.forward, row.backward, row.gradient}).value_or(0);
  });
  Section section{"Relative error of each module",
                  fmt::format("at step {}, in the order of execution", *diff.tensors.modules_step)};
  section.blocks.emplace_back(modules_table().text(
      rows, {"module", "weights_error", "forward_error", "backward_error", "gradient_error"}));
  if (rows.size() < modules.size())
    section.blocks.emplace_back(Paragraph{fmt::format("--full lists all {} modules.", modules.size())});
  return section;
}

Section compared_section(const Diff& diff) {
  Section section{"What was compared"};
  const std::vector<const DiffedRun*> runs{diff.runs.data(), &diff.runs[1]};
  std::vector<std::string_view> keys{"name", "dtype", "ranks", "micro_batches", "sharding", "steps"};
  std::erase_if(keys, [&](std::string_view key) { return !runs_table().has_any(runs, key); });
  section.blocks.emplace_back(runs_table().text(runs, keys));
  const std::vector<Compared> rows = all_compared(diff);
  section.blocks.emplace_back(compared_table().text(
      all_of(rows), {"what", "steps", "first_step", "last_step", "differs_from", "largest_error"}));
  for (std::string& limit : limits_of(diff)) section.blocks.emplace_back(Bullet{std::move(limit)});
  return section;
}

Page diff_page(const Diff& diff, bool full) {
  Page page{fmt::format("ampscope diff: {} and {}", diff.runs[0].name, diff.runs[1].name),
            {verdict_section(diff)}};
  if (!diff.tensors.modules.empty() && (full || diff.verdict != DiffVerdict::identical))
    page.sections.push_back(modules_section(diff, full));
  page.sections.push_back(compared_section(diff));
  return page;
}

void write_difference(JsonWriter& json, std::string_view key, const std::optional<Difference>& difference,
                      const Diff& diff) {
  if (!difference) return json.value(key, {});
  const std::vector<RankNumber>& ranks = difference->ranks;
  json.object(key, [&] {
    json.fields({{"step", difference->step},
                 {"rank", ranks.empty() ? Value() : Value(ranks.front())},
                 {"module", difference->module},
                 {"what", difference->what},
                 {"parameter", difference->parameter},
                 {"evidence", difference->evidence},
                 {"tensor", difference->role},
                 {"error", difference->error},
                 {"allowed_error", difference->allowed_error},
                 {"weights_equal_at", difference->weights_equal_at},
                 {"message", message_of(*difference, diff)}});
    json.values("ranks", ranks);
  });
}

std::vector<DataTable> tables_of(const Diff& diff) {
  return {runs_table().data(diff.runs), compared_table().data([&diff](const auto& take) {
            std::ranges::for_each(all_compared(diff), take);
          }),
          modules_table().data(diff.tensors.modules), losses_of(diff)};
}

void write_members(JsonWriter& json, const Diff& diff) {
  json.value("verdict", diff.verdict);
  write_difference(json, "first", diff.first, diff);
  write_difference(json, "first_bits", diff.first_bits, diff);
  write_difference(json, "beyond_rounding", diff.beyond_rounding, diff);
  json.fields({{"gradient_scale", diff.gradient_scale ? Value(diff.gradient_scale->ratio) : Value()},
               {"modules_step", diff.tensors.modules_step}});
  json.values("remarks", remarks_on(diff));
  json.values("limits", limits_of(diff));
  for (const DataTable& table : tables_of(diff)) json.table(table);
}

}  // namespace

Document document_of(const Diff& diff) {
  return {[&diff](bool full) { return diff_page(diff, full); },
          [&diff](JsonWriter& json) { write_members(json, diff); }, [&diff] { return tables_of(diff); }};
}

}  // namespace ampscope::reports
