// The part of a comparison that is about benchmarks. What these make refers to the comparison.
#pragma once

#include "analyzers/compare/comparison.hpp"
#include "reports/formats/page.hpp"
#include "reports/formats/value.hpp"

namespace ampscope::reports {

void add_benchmark_sections(Page& page, const Comparison& comparison);
void write_benchmarks(JsonWriter& json, const Comparison& comparison);
/// For CSV: a row for each size and run.
DataTable size_table(const Comparison& comparison);

}  // namespace ampscope::reports
