#pragma once

#include "tracer/sqlite/sqlite.hpp"

namespace ampscope::store {

void create_tables(const sqlite::Database& database);

/// Comes after the rows, because an index is built faster in one go.
void create_indexes_and_views(const sqlite::Database& database);

}  // namespace ampscope::store
