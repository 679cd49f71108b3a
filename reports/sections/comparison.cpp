#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "reports/charts/figures.hpp"
#include "reports/documents.hpp"
#include "reports/formats/json_writer.hpp"
#include "reports/formats/table.hpp"
#include "reports/sections/benchmarks.hpp"
#include "reports/sections/source.hpp"
#include "reports/wording/comparisons.hpp"
#include "reports/wording/units.hpp"

namespace ampscope::reports {
namespace {

using RatioOf = std::optional<Ratio> ComparedRun::*;

std::optional<std::pair<double, double>> interval_of(const std::optional<Ratio>& ratio) {
  return ratio ? ratio->interval : std::nullopt;
}

/// The text report prints the whole interval in the column of its low end.
std::array<Column<ComparedRun>, 3> ratio_columns(RatioOf which, std::array<std::string_view, 3> keys) {
  using R = const ComparedRun&;
  const auto interval_text = [which](R run) -> std::string {
    const auto ends = run.verdict == RatioVerdict::baseline ? std::nullopt : interval_of(run.*which);
    return ends ? fmt::format("{:.3f} to {:.3f}", ends->first, ends->second) : "-";
  };
  return {
      {{keys[0], [which](R run) { return run.*which ? Value((run.*which)->value) : Value(); }, "ratio",
        Unit::factor,
        [which](R run) { return run.*which ? fmt::format("{:.3f}", (run.*which)->value) : "-"; }},
       {keys[1],
        [which](R run) { return interval_of(run.*which) ? Value(interval_of(run.*which)->first) : Value(); },
        "95% interval", Unit::factor, interval_text},
       {keys[2], [which](R run) {
          return interval_of(run.*which) ? Value(interval_of(run.*which)->second) : Value();
        }}}};
}

std::string samples_text(const ComparedRun& run) {
  const auto rate = run.figures.useful_samples_per_second;
  if (!rate) return "-";
  return run.place_by_samples ? fmt::format("{:.1f} (#{})", *rate, *run.place_by_samples)
                              : fmt::format("{:.1f}", *rate);
}

void write_intervals_and_source(JsonWriter& json, const ComparedRun& run) {
  for (const auto& [key, ends] : {std::pair("ratio_interval", interval_of(run.ratio)),
                                  {"cost_ratio_interval", interval_of(run.cost_ratio)}})
    ends ? json.values(key, std::array{ends->first, ends->second}) : json.value(key, {});
  write_source(json, run.line ? std::optional(run.line->place) : std::nullopt);
}

std::string_view cost_heading(const Comparison& comparison) {
  constexpr auto kHeadings = names("per token", "per sample", "per applied step", "transfer time");
  return kHeadings[static_cast<std::size_t>(comparison.cost_unit)];
}

/// The result holds a reference to the comparison.
Table<ComparedRun> runs_table(const Comparison& comparison) {
  using R = const ComparedRun&;
  using Member = std::optional<double> RunFigures::*;
  const auto figure = [](Member member) { return [member](R run) { return run.figures.*member; }; };
  const auto time = [](Member member) {
    return [member](R run) {
      return run.figures.*member ? Value(std::llround(*(run.figures.*member))) : Value();
    };
  };
  const auto step = ratio_columns(&ComparedRun::ratio, {"ratio", "ratio_low", "ratio_high"});
  const auto cost =
      ratio_columns(&ComparedRun::cost_ratio, {"cost_ratio", "cost_ratio_low", "cost_ratio_high"});
  return {"runs",
          {{"name", &ComparedRun::name, "run", Unit::text,
            [&comparison](R run) {
              return short_name(comparison, static_cast<std::size_t>(&run - comparison.runs.data()));
            }},
           {"step_ns", &ComparedRun::step_time, "median step", Unit::time},
           step[0],
           step[1],
           step[2],
           {"verdict", &ComparedRun::verdict, "verdict", Unit::text},
           {"place", &ComparedRun::place, "#"},
           {"repeats", &ComparedRun::repeats},
           {"steps", &ComparedRun::steps},
           {"useful_samples_per_s", figure(&RunFigures::useful_samples_per_second), "useful samples/s",
            Unit::magnitude, samples_text},
           {"place_by_samples", &ComparedRun::place_by_samples},
           {"compute_ns", time(&RunFigures::compute)},
           {"exposed_comm_ns", time(&RunFigures::exposed_comm)},
           {"exposed_copy_ns", time(&RunFigures::exposed_copy)},
           {"idle_ns", time(&RunFigures::idle)},
           {"busbw_bytes_per_s", figure(&RunFigures::busbw)},
           {"skipped_share", figure(&RunFigures::skipped_share)},
           {"replays_per_step", figure(&RunFigures::replays_per_step)},
           {"explanation", [&comparison](R run) { return explanation_of(run, comparison); }},
           {"cost_ns", &ComparedRun::cost, cost_heading(comparison), Unit::time,
            [](R run) { return run.cost ? duration_text(std::llround(*run.cost)) : "-"; }},
           cost[0],
           cost[1],
           cost[2],
           {"dropped", &ComparedRun::dropped},
           {"source_change_ns", [](R run) { return run.line ? Value(run.line->time) : Value(); }}},
          write_intervals_and_source};
}

struct RunChange : PartChange {
  std::string_view run;
  bool of_whole_trace = false;
};

Table<RunChange> changes_table() {
  using R = const RunChange&;
  const auto count = [](Amount PartChange::* side) {
    return [side](R each) {
      return each.aspect == Aspect::kernel || each.aspect == Aspect::purpose ? Value((each.*side).count)
                                                                             : Value();
    };
  };
  return {
      "changes",
      {{"run", &RunChange::run},
       {"by", &PartChange::aspect, "split by", Unit::text,
        [](R each) { return std::string(each.aspect == Aspect::loss ? "lost time" : name_of(each.aspect)); }},
       {"name", &PartChange::name, "name", Unit::text, [](R each) { return name_text(each); }},
       {"status", &PartChange::status, "", Unit::text,
        [](R each) {
          return std::string(each.status == PartChange::Status::changed ? "" : name_of(each.status));
        }},
       {"baseline_ns", [](R each) { return std::llround(each.before.time); }, "baseline", Unit::time},
       {"ns", [](R each) { return std::llround(each.after.time); }, "this run", Unit::time},
       {"change_ns", [](R each) { return std::llround(each.change()); }, "change", Unit::time,
        [](R each) { return signed_duration(each.change()); }},
       {"baseline_count", count(&PartChange::before)},
       {"count", count(&PartChange::after)},
       {"over", [](R each) { return each.of_whole_trace ? "trace" : "step"; }}}};
}

/// The result holds a reference to the comparison.
DataTable all_changes(const Comparison& comparison) {
  return changes_table().data([&comparison](const auto& take) {
    for (const ComparedRun& run : comparison.runs) {
      for (const PartChange& each : run.changes) take({each, run.name, run.changes_of_whole_trace});
    }
  });
}

/// The largest changes by purpose, phase, module and kernel. explanation_of() covers the other aspects.
std::optional<TextTable> largest_changes(const ComparedRun& run, bool full) {
  double largest = 0;
  for (const PartChange& each : run.changes) largest = std::max(largest, std::abs(each.change()));
  std::vector<RunChange> rows;
  std::map<Aspect, int> shown;
  for (const PartChange& each : run.changes) {
    const int most = full ? 20 : each.aspect == Aspect::kernel ? 6 : 3;
    if (each.aspect > Aspect::activity && std::abs(each.change()) >= largest / (full ? 200 : 20) &&
        ++shown[each.aspect] <= most)
      rows.push_back({each});
  }
  if (rows.empty()) return std::nullopt;
  return changes_table().text(all_of(rows), {"by", "name", "baseline_ns", "ns", "change_ns", "status"});
}

Figure ratio_figure(const std::vector<const ComparedRun*>& runs, const Comparison& comparison) {
  return {
      fmt::format(
          "Time {}, relative to the baseline, with 95% confidence intervals. The band marks 2% either way.",
          basis_text(comparison)),
      [runs, by = comparison.by](JsonWriter& json) {
        json.fields({{"type", "intervals"}, {"margin", kSameMargin}});
        json.array("rows", [&] {
          for (const ComparedRun* run : runs) {
            if (!run->judged(by)) continue;
            const auto interval = run->judged(by)->interval;
            json.row({}, {{"name", run->name},
                          {"ratio", run->judged(by)->value},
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
  return split_bars("Mean time per step", rows);
}

Section ranking(const Comparison& comparison) {
  std::vector<const ComparedRun*> runs = all_of(comparison.runs);
  std::ranges::stable_sort(runs, {},
                           [](const ComparedRun* run) { return std::pair(!run->place, run->place); });
  const Table<ComparedRun> table = runs_table(comparison);
  const bool by_cost = comparison.by == Basis::cost;
  std::vector<std::string_view> keys{"place", "name"};
  if (table.has_any(runs, "step_ns")) keys.emplace_back("step_ns");
  if (by_cost) keys.emplace_back("cost_ns");
  keys.insert(keys.end(),
              {by_cost ? "cost_ratio" : "ratio", by_cost ? "cost_ratio_low" : "ratio_low", "verdict"});
  if (comparison.sequential) keys.emplace_back("repeats");
  if (!by_cost && table.has_any(runs, "useful_samples_per_s")) keys.emplace_back("useful_samples_per_s");
  Section section{by_cost ? "Ranking" : "Ranking by step time", headline_of(comparison)};
  if (!runs.front()->place) return section;
  section.blocks.emplace_back(table.text(runs, keys));
  if (by_cost) {
    section.blocks.emplace_back(Paragraph{
        comparison.cost_unit != CostUnit::message
            ? fmt::format("Ranked by the time {} after warm-up. Pauses count as time, and skipped steps and "
                          "padding do not count as work. A ratio below 1 is faster than the baseline.",
                          basis_text(comparison))
        : comparison.for_job
            ? "Ranked by the transfer time of the job's messages."
            : fmt::format("Ranked by the geometric mean of the transfer times at {}. Use --for RUN to weight "
                          "the sizes by a job's own traffic.",
                          counted(static_cast<std::int64_t>(comparison.sizes_in_cost), "size"))});
  }
  if (comparison.sequential && std::ranges::any_of(comparison.runs, [](const ComparedRun& run) {
        return run.verdict == RatioVerdict::inconclusive && !run.has_failed;
      })) {
    section.blocks.emplace_back(
        Paragraph{"Some results are still inconclusive. To continue, run the sweep again with a higher "
                  "--max-repeats."});
  }
  if (comparison.runs.front().judged(comparison.by)) add_figure(section, ratio_figure(runs, comparison));
  return section;
}

Section causes_of(const Comparison& comparison, bool full) {
  constexpr std::size_t kMostTables = 4;
  const bool whole = std::ranges::any_of(comparison.runs, &ComparedRun::changes_of_whole_trace);
  Section causes{"Where the difference went",
                 fmt::format("mean per rank {}, compared with {}",
                             whole ? "over the whole trace" : "and step", comparison.runs.front().name)};
  if (comparison.cost_unit == CostUnit::message) return causes;
  for (const ComparedRun& run : comparison.runs) {
    const std::string explanation = explanation_of(run, comparison);
    if (run.verdict == RatioVerdict::same && !full) continue;
    if (!explanation.empty()) {
      causes.blocks.emplace_back(Bullet{fmt::format(
          "{}{}: {}", run.name, whole && !run.changes_of_whole_trace ? ", per step" : "", explanation)});
    }
    auto table = full || comparison.runs.size() <= kMostTables ? largest_changes(run, full) : std::nullopt;
    if (!table) continue;
    if (explanation.empty())
      causes.blocks.emplace_back(Bullet{run.name + ": the total differs by less than 1%"});
    causes.blocks.emplace_back(std::move(*table));
  }
  if (!causes.blocks.empty()) add_figure(causes, split_figure(comparison));
  return causes;
}

Page comparison_page(const Comparison& comparison, bool full) {
  Page page{fmt::format("ampscope comparison: {}", counted(std::ssize(comparison.runs), "configuration")),
            {ranking(comparison)}};
  add_benchmark_sections(page, comparison);
  Section causes = causes_of(comparison, full);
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

void write_members(JsonWriter& json, const Comparison& comparison) {
  json.table(runs_table(comparison).data(comparison.runs));
  json.object("differences", [&] {
    for (const auto& [key, values] : comparison.differences) json.values(key, values);
  });
  const Table<ComparisonWarning> warnings{"warnings",
                                          {{"id", id_of}, {"message", [&](const ComparisonWarning& each) {
                                                             return message_of(each, comparison);
                                                           }}}};
  json.table(warnings.data(comparison.warnings));
  const Table<FailedJob> failed{"failed",
                                {{"name", &FailedJob::name},
                                 {"repeat", &FailedJob::repeat},
                                 {"exit_code", &FailedJob::exit_code},
                                 {"log", &FailedJob::log}}};
  json.table(failed.data(comparison.failed));
  json.fields(
      {{"by", comparison.by}, {"cost_unit", comparison.cost_unit}, {"paired", comparison.sequential}});
  json.table(all_changes(comparison));
  write_benchmarks(json, comparison);
}

}  // namespace

Document document_of(const Comparison& comparison) {
  return {[&comparison](bool full) { return comparison_page(comparison, full); },
          [&comparison](JsonWriter& json) { write_members(json, comparison); },
          [&comparison] {
            return std::vector{runs_table(comparison).data(comparison.runs), all_changes(comparison),
                               size_table(comparison)};
          }};
}

}  // namespace ampscope::reports
