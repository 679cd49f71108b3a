#include <fmt/format.h>

#include <set>

#include "analyzers/endings/standings.hpp"
#include "reports/sections/topic.hpp"
#include "reports/wording/names.hpp"
#include "reports/wording/units.hpp"

namespace ampscope::reports {
namespace {

Table<Report> summary_table() {
  using R = const Report&;
  return {"summary",
          {{"step_ns", [](R report) { return report.summary.step_time(); }},
           {"step_count", [](R report) { return report.summary.steps; }},
           {"warm_up_steps", [](R report) { return report.summary.warm_up; }},
           {"step_source", [](R report) { return report.summary.source; }},
           {"world_size", [](R report) { return report.run.world_size; }},
           {"useful_samples_per_s", [](R report) { return report.summary.useful_samples_per_second; }},
           {"reduced_precision_share", [](R report) { return report.hotspots.reduced_precision_share; }},
           {"layout", [](R report) { return layout_text(report.layout, report.run.job); }},
           {"framework", [](R report) { return report.run.job.framework; }},
           {"sampled_steps", [](R report) { return report.summary.sampled; }}}};
}

std::vector<DataTable> tables(const Report& report) { return {summary_table().data(std::span(&report, 1))}; }

void write_json(JsonWriter& json, const Report& report) {
  json.fields(summary_table().fields(report));
  for (const auto& [key, settings] :
       {std::pair("config", &Rank::config), {"environment", &Rank::environment}}) {
    json.object(key, [&, member = settings] {
      if (report.run.ranks.empty()) return;
      for (const auto& [name, value] : report.run.ranks.front().*member) json.value(name, value);
    });
  }
}

}  // namespace

const Topic kSummary{tables, write_json};

std::string subject_of(const Report& report, bool with_steps) {
  const Run& run = report.run;
  const auto traced = std::ssize(run.traced_ranks());
  if (run.ranks.empty()) return "nothing recorded";
  if (traced == 0) {
    if (const auto dumps = std::ranges::count_if(run.ranks, has_dump); dumps > 1)
      return fmt::format("dumps or logs of {}", counted(dumps, "rank"));
    std::set<std::string_view> files;
    for (const Rank& rank : run.ranks) {
      for (const Log& log : rank.logs) files.insert(log.process.source);
    }
    const bool are_snapshots = std::ranges::all_of(run.ranks, [](const Rank& rank) {
      return std::ranges::none_of(rank.logs, [](const Log& log) { return log.memory.traces.empty(); });
    });
    return counted(std::ssize(files), are_snapshots ? "memory snapshot" : "log");
  }
  std::string text = run.world_size > traced ? fmt::format("{} of {} ranks", traced, *run.world_size)
                                             : counted(traced, "rank");
  if (!report.lanes.empty()) {
    const Lane& lane = *report.lanes.front().lane;
    text += " on " + (!lane.device ? "CPU" : lane.device_name.empty() ? "GPU" : lane.device_name);
  }
  if (const auto& dimensions = report.layout.dimensions; !dimensions.empty()) {
    const bool is_plain = dimensions.size() == 1 && dimensions.front().role == GroupRole::data;
    text += is_plain ? fmt::format(", {}-way data parallel", dimensions.front().size)
                     : ", " + layout_text(report.layout, run.job);
  }
  if (run.job.tests_links) text += ", link test";
  if (with_steps && report.summary.steps > 0) text += ", " + counted(report.summary.steps, "step");
  const SettingTexts& config = run.ranks.front().config;
  for (const char* key : {"model", "opt_level", "dtype", "allreduce"}) {
    if (const auto value = config.find(key); value != config.end()) text += ", " + value->second;
  }
  return text;
}

}  // namespace ampscope::reports
