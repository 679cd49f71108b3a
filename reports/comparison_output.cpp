#include "reports/comparison_output.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "reports/figures.hpp"
#include "reports/json_writer.hpp"
#include "reports/wording/comparisons.hpp"
#include "reports/wording/units.hpp"

namespace ampscope::reports {
namespace {

std::optional<std::pair<double, double>> interval_of(const ComparedRun& run) {
  return run.ratio ? run.ratio->interval : std::nullopt;
}

Value whole(std::optional<double> time) { return time ? Value(std::llround(*time)) : Value(); }

Fields run_fields(const ComparedRun& run, const Comparison& comparison) {
  const RunFigures& figures = run.figures;
  return {{"name", run.name},
          {"step_ns", run.step_time},
          {"ratio", run.ratio ? Value(run.ratio->value) : Value()},
          {"verdict", run.verdict},
          {"place", run.place},
          {"repeats", run.repeats},
          {"steps", run.steps},
          {"useful_samples_per_s", figures.useful_samples_per_second},
          {"place_by_samples", run.place_by_samples},
          {"compute_ns", whole(figures.compute)},
          {"exposed_comm_ns", whole(figures.exposed_comm)},
          {"exposed_copy_ns", whole(figures.exposed_copy)},
          {"idle_ns", whole(figures.idle)},
          {"busbw_bytes_per_s", figures.busbw},
          {"skipped_share", figures.skipped_share},
          {"replays_per_step", figures.replays_per_step},
          {"explanation", explanation_of(run, comparison)}};
}

std::string headline(const Comparison& comparison, const ComparedRun& fastest) {
  if (comparison.runs.size() < 2 || !fastest.step_time) return "nothing to rank";
  const auto all = [&](RatioVerdict verdict) {
    return std::ranges::count(comparison.runs, verdict, &ComparedRun::verdict) + 1 ==
           std::ssize(comparison.runs);
  };
  if (fastest.verdict == RatioVerdict::faster) {
    return fmt::format("{} has the shortest step, {} below the baseline's", fastest.name,
                       percent_text(1 - fastest.ratio->value));
  }
  if (all(RatioVerdict::slower)) return fmt::format("the baseline, {}, is the fastest", fastest.name);
  return all(RatioVerdict::same) ? "the same within 2%" : "none is shown to be faster than the baseline";
}

Figure ratio_figure(const std::vector<const ComparedRun*>& runs) {
  return {"Step time as a ratio of the baseline's, with 95% intervals. The band is 2% either way.",
          [runs](JsonWriter& json) {
            json.fields({{"type", "intervals"}, {"margin", kSameMargin}});
            json.array("rows", [&] {
              for (const ComparedRun* run : runs) {
                const auto interval = interval_of(*run);
                if (!run->ratio) continue;
                json.row({}, {{"name", run->name},
                              {"ratio", run->ratio->value},
                              {"verdict", run->verdict},
                              {"low", interval ? Value(interval->first) : Value()},
                              {"high", interval ? Value(interval->second) : Value()}});
              }
            });
          }};
}

std::optional<Figure> split_figure(const Comparison& comparison) {
  std::vector<std::pair<std::string, Split>> rows;
  for (const ComparedRun& run : comparison.runs) {
    const RunFigures& each = run.figures;
    if (each.compute)
      rows.emplace_back(run.name, Split{std::llround(*each.compute), std::llround(*each.exposed_comm),
                                        std::llround(*each.exposed_copy), std::llround(*each.idle)});
  }
  return split_bars("The mean step", std::move(rows));
}

Section ranking(const Comparison& comparison) {
  std::vector<const ComparedRun*> runs;
  runs.reserve(comparison.runs.size());
  for (const ComparedRun& run : comparison.runs) runs.push_back(&run);
  std::ranges::stable_sort(runs, {},
                           [](const ComparedRun* run) { return std::pair(!run->place, run->place); });
  const bool has_samples =
      std::ranges::any_of(runs, [](const ComparedRun* run) { return run->place_by_samples.has_value(); });

  TextTable table{{"#", "<run", "step", "ratio", "95% interval", "<verdict"}};
  if (has_samples) table.headings.emplace_back("useful samples/s");
  for (const ComparedRun* run : runs) {
    const auto interval = run->verdict == RatioVerdict::baseline ? std::nullopt : interval_of(*run);
    auto& row = table.rows.emplace_back(std::vector<std::string>{
        shown(run->place), run->name, shown(run->step_time, duration_text),
        shown(run->ratio, [](const Ratio& ratio) { return fmt::format("{:.3f}", ratio.value); }),
        shown(interval, [](auto ends) { return fmt::format("{:.3f} to {:.3f}", ends.first, ends.second); }),
        std::string(name_of(run->verdict))});
    if (has_samples)
      row.push_back(shown(run->figures.useful_samples_per_second, [run](double rate) {
        return fmt::format("{:.1f} (#{})", rate, *run->place_by_samples);
      }));
  }
  Section section{"Step time", headline(comparison, *runs.front()), {table}};
  if (comparison.runs.front().ratio) add_figure(section, ratio_figure(runs));
  return section;
}

}  // namespace

Page comparison_page(const Comparison& comparison) {
  Page page{fmt::format("ampscope comparison: {}", counted(std::ssize(comparison.runs), "configuration")),
            {ranking(comparison)}};

  Section causes{"Where the difference went", "means a step, against " + comparison.runs.front().name};
  for (const ComparedRun& run : comparison.runs) {
    const std::string explanation = explanation_of(run, comparison);
    if (!explanation.empty() && run.verdict != RatioVerdict::same)
      causes.blocks.emplace_back(Bullet{run.name + ": " + explanation});
  }
  if (!causes.blocks.empty()) add_figure(causes, split_figure(comparison));
  Section settings{"Settings that differ"};
  for (const auto& [key, values] : comparison.differences) {
    std::vector<std::string> each = values;
    std::ranges::replace(each, "", "-");
    settings.blocks.emplace_back(Bullet{fmt::format("{}: {}", key, fmt::join(each, ", "))});
  }
  if (comparison.runs.size() > 2) settings.lead = "in the order in which the runs were given";
  Section warnings{"Warnings"};
  for (const FailedJob& job : comparison.failed) {
    warnings.blocks.emplace_back(Bullet{fmt::format("{} failed in repeat {} with exit code {}; see {}",
                                                    job.name, job.repeat, job.exit_code, job.log)});
  }
  for (const ComparisonWarning& warning : comparison.warnings)
    warnings.blocks.emplace_back(Bullet{message_of(warning, comparison)});
  for (Section* section : {&causes, &settings, &warnings}) {
    if (!section->blocks.empty()) page.sections.push_back(std::move(*section));
  }
  return page;
}

DataTable comparison_table(const Comparison& comparison) {
  return table_of("runs", comparison.runs, [&comparison](const ComparedRun& run) {
    Fields fields = run_fields(run, comparison);
    const auto interval = interval_of(run);
    fields.insert(fields.begin() + 3, {{"ratio_low", interval ? Value(interval->first) : Value()},
                                       {"ratio_high", interval ? Value(interval->second) : Value()}});
    return fields;
  });
}

void write_json(std::ostream& out, const Comparison& comparison) {
  JsonWriter json(out);
  json.object({}, [&] {
    json.value("schema_version", kSchemaVersion);
    json.array("runs", [&] {
      for (const ComparedRun& run : comparison.runs) {
        json.object({}, [&] {
          json.fields(run_fields(run, comparison));
          const auto interval = interval_of(run);
          interval ? json.values("ratio_interval", std::array{interval->first, interval->second})
                   : json.value("ratio_interval", {});
        });
      }
    });
    json.object("differences", [&] {
      for (const auto& [key, values] : comparison.differences) json.values(key, values);
    });
    json.table(table_of("warnings", comparison.warnings, [&](const ComparisonWarning& each) -> Fields {
      return {{"id", id_of(each)}, {"message", message_of(each, comparison)}};
    }));
    json.table(table_of("failed", comparison.failed, [](const FailedJob& job) -> Fields {
      return {{"name", job.name}, {"repeat", job.repeat}, {"exit_code", job.exit_code}, {"log", job.log}};
    }));
  });
}

}  // namespace ampscope::reports
