#pragma once

#include <ostream>
#include <vector>

#include "analyzers/compare/comparison.hpp"
#include "reports/page.hpp"
#include "reports/value.hpp"

namespace ampscope::reports {

Page comparison_page(const Comparison& comparison);
DataTable comparison_table(const Comparison& comparison);
void write_json(std::ostream& out, const Comparison& comparison);

}  // namespace ampscope::reports
