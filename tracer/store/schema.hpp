#pragma once

#include "tracer/sqlite/sqlite.hpp"

namespace ampscope::store {

/// And the views.
void create_tables(const sqlite::Database& database);

/// Makes those that are not there yet. It comes after the rows, because an index is built faster in one go.
void create_indexes(const sqlite::Database& database);

}  // namespace ampscope::store
