#pragma once

#include <ostream>
#include <span>

#include "reports/formats/value.hpp"

namespace ampscope::reports {

/// One table, with a header. An unknown value is an empty cell.
void write_csv(std::ostream& out, const DataTable& table);

/// Several tables as one: a first column, `table`, names each row's own, and the others are the union
/// of their columns.
void write_csv(std::ostream& out, std::span<const DataTable> tables);

}  // namespace ampscope::reports
