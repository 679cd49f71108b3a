#pragma once

#include <ostream>
#include <vector>

#include "analyzers/replay/forecast.hpp"
#include "reports/page.hpp"
#include "reports/value.hpp"

namespace ampscope::reports {

/// `full` adds the tables behind the plots.
Page prediction_page(const Forecast& forecast, bool full);
std::vector<DataTable> prediction_tables(const Forecast& forecast);
void write_json(std::ostream& out, const Forecast& forecast);

/// For the report: the search's result, and the plots against bucket size and ranks.
Section prediction_section(const Forecast& forecast);

}  // namespace ampscope::reports
