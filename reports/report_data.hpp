// A report for programs. docs/json.md describes every key, and none ever changes its meaning.
#pragma once

#include <ostream>
#include <vector>

#include "analyzers/diagnosis/report.hpp"
#include "reports/json_writer.hpp"

namespace ampscope::reports {

/// The flat tables of a report. They refer to it.
std::vector<DataTable> report_tables(const Report& report);

void write_json(std::ostream& out, const Report& report);

}  // namespace ampscope::reports
