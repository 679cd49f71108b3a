// A pipeline's stages, for programs and for people.
#pragma once

#include "analyzers/diagnosis/report.hpp"
#include "reports/json_writer.hpp"
#include "reports/page.hpp"

namespace ampscope::reports {

/// Refers to the report.
DataTable stages_table(const Report& report);
void write_pipeline(JsonWriter& json, const Report& report);
/// Shows at most `most` stages: those with the most work.
Section pipeline_section(const PipelineResult& pipeline, std::size_t most);

}  // namespace ampscope::reports
