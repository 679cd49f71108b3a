#include "reports/pipeline_output.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "reports/wording/units.hpp"

namespace ampscope::reports {

DataTable stages_table(const Report& report) {
  static const std::vector<StageResult> kNone;
  return table_of("stages", report.pipeline ? report.pipeline->stages : kNone,
                  [](const StageResult& stage) -> Fields {
                    return {{"rank", stage.rank},
                            {"work_ns", stage.work},
                            {"send_ns", stage.send},
                            {"receive_ns", stage.receive},
                            {"transfer_ns", stage.transfer},
                            {"bubble_ns", stage.bubble},
                            {"bubble_share", stage.bubble_share()}};
                  });
}

void write_pipeline(JsonWriter& json, const Report& report) {
  if (!report.pipeline) return json.value("pipeline", {});
  json.object("pipeline", [&] {
    json.fields({{"stage_count", report.pipeline->stage_count},
                 {"chunks", report.pipeline->chunks},
                 {"bubble_share", report.pipeline->bubble_share},
                 {"ideal_bubble_share", report.pipeline->ideal_bubble_share}});
    json.table(stages_table(report));
  });
}

Section pipeline_section(const PipelineResult& pipeline, std::size_t most) {
  Section section{"Sends and receives",
                  "means a step; the settings `stages` and `chunks` would add the bubble"};
  if (pipeline.ideal_bubble_share) {
    section = {"Pipeline",
               fmt::format("bubble {}; {} in {} ideally have {}",
                           pipeline.bubble_share ? percent_text(*pipeline.bubble_share) : "unknown",
                           counted(*pipeline.chunks, "chunk"), counted(*pipeline.stage_count, "stage"),
                           percent_text(*pipeline.ideal_bubble_share))};
  }
  std::vector<StageResult> stages = pipeline.stages;
  std::ranges::stable_sort(stages, std::greater(), &StageResult::work);
  stages.resize(std::min(stages.size(), most));
  std::ranges::sort(stages, {}, &StageResult::rank);

  TextTable table{{"rank", "work", "send", "receive", "of which transfer", "bubble"}};
  for (const StageResult& stage : stages) {
    table.rows.push_back({shown(stage.rank), duration_text(stage.work), duration_text(stage.send),
                          duration_text(stage.receive), shown(stage.transfer, duration_text),
                          shown(stage.bubble, [&stage](Nanoseconds time) {
                            return fmt::format("{} {:>5}", duration_text(time),
                                               percent_text(*stage.bubble_share()));
                          })});
  }
  section.blocks.emplace_back(table);
  return section;
}

}  // namespace ampscope::reports
