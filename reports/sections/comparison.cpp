

#include <fmt/format.h>

#include <algorithm>

#include "reports/charts/figures.hpp"
#include "reports/documents.hpp"
#include "reports/formats/json_writer.hpp"
#include "reports/formats/table.hpp"
#include "reports/wording/comparisons.hpp"
#include "reports/wording/units.hpp"

namespace ampscope::reports {
namespace {

std::optional<std::pair<double, double>> interval_of(const ComparedRun& run) {
  return run.ratio ? run.ratio->interval : std::nullopt;
}

std::string interval_text(const ComparedRun& run) {
  const auto ends = run.verdict == RatioVerdict::baseline ? std::nullopt : interval_of(run);
  return ends ? fmt::format("{:.3f} to {:.3f}", ends->first, ends->second) : "-";
}

std::string samples_text(const ComparedRun& run) {
  const auto rate = run.figures.useful_samples_per_second;
  return rate ? fmt::format("{:.1f} (#{})", *rate, *run.place_by_samples) : "-";
}

void write_interval(JsonWriter& json, const ComparedRun& run) {
  const auto ends = interval_of(run);
  ends ? json.values("ratio_interval", std::array{ends->first, ends->second})
       : json.value("ratio_interval", {});
}

/// It refers to the comparison.
Table<ComparedRun> runs_table(const Comparison& comparison) {
  using R = const ComparedRun&;
  using Member = std::optional<double> RunFigures::*;
  const auto figure = [](Member member) { return [member](R run) { return run.figures.*member; }; };
  const auto time = [](Member member) {
    return [member](R run) {
      return run.figures.*member ? Value(std::llround(*(run.figures.*member))) : Value();
    };
  };
  return {"runs",
          {{"name", &ComparedRun::name, "run", Unit::text},
           {"step_ns", &ComparedRun::step_time, "step", Unit::time},
           {"ratio", [](R run) { return run.ratio ? Value(run.ratio->value) : Value(); }, "ratio",
            Unit::factor, [](R run) { return run.ratio ? fmt::format("{:.3f}", run.ratio->value) : "-"; }},
           {"ratio_low", [](R run) { return interval_of(run) ? Value(interval_of(run)->first) : Value(); },
            "95% interval", Unit::factor, interval_text},
           {"ratio_high", [](R run) { return interval_of(run) ? Value(interval_of(run)->second) : Value(); }},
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
           {"explanation", [&comparison](R run) { return explanation_of(run, comparison); }}},
          write_interval};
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
  return split_bars("The mean step", rows);
}

Section ranking(const Comparison& comparison) {
  std::vector<const ComparedRun*> runs = all_of(comparison.runs);
  std::ranges::stable_sort(runs, {},
                           [](const ComparedRun* run) { return std::pair(!run->place, run->place); });
  const Table<ComparedRun> table = runs_table(comparison);
  std::vector<std::string_view> keys{"place", "name", "step_ns", "ratio", "ratio_low", "verdict"};
  if (table.has_any(runs, "useful_samples_per_s")) keys.emplace_back("useful_samples_per_s");
  Section section{"Step time", headline(comparison, *runs.front()), {table.text(runs, keys)}};
  if (comparison.runs.front().ratio) add_figure(section, ratio_figure(runs));
  return section;
}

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
}

}  // namespace

Document document_of(const Comparison& comparison) {
  return {[&comparison](bool /*full*/) { return comparison_page(comparison); },
          [&comparison](JsonWriter& json) { write_members(json, comparison); },
          [&comparison] { return std::vector{runs_table(comparison).data(comparison.runs)}; }};
}

}  // namespace ampscope::reports
