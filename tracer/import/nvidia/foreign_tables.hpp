// Queries on NVIDIA's databases, in which any table or column may be missing.
#pragma once

#include <fmt/format.h>

#include <functional>
#include <initializer_list>
#include <unordered_map>
#include <vector>

#include "tracer/records/process_writer.hpp"
#include "tracer/records/text.hpp"
#include "tracer/sqlite/sqlite.hpp"

namespace ampscope::import {

using Row = sqlite::Statement;

/// Calls `take` with each row. A missing table has none, and a missing column is NULL.
inline void for_each_row(const sqlite::Database& database, std::string_view table,
                         std::initializer_list<std::string_view> columns, std::string_view clauses,
                         const std::function<void(const Row&)>& take) {
  if (!database.has_table(table)) return;
  for (Row row(database, fmt::format("{} {}", database.select_present(table, columns), clauses)); row.next();)
    take(row);
}

/// The product of the three grid columns from `first`.
inline std::optional<std::int64_t> blocks_in(const Row& row, int first) {
  std::int64_t blocks = 1;
  for (int column = first; column < first + 3; ++column) {
    if (row.is_null(column) || __builtin_mul_overflow(blocks, row.integer(column), &blocks))
      return std::nullopt;
  }
  return blocks;
}

/// A table of strings by id, read as it is needed: it may hold millions that no record of ours uses.
class StringTable {
 public:
  StringTable(const sqlite::Database& database, std::string_view table, std::string_view key,
              ProcessWriter& writer)
      : writer_(writer) {
    if (database.has_table(table))
      query_.emplace(database, fmt::format("SELECT value FROM {} WHERE {} = ?", table, key));
  }

  std::string text(std::int64_t id) {
    if (!query_) return {};
    query_->bind(0, id);
    std::string found(query_->next() ? query_->text(0) : std::string_view());
    query_->reset();
    return found;
  }

  /// Interned, and demangled.
  StringId name(std::int64_t id) {
    const auto [entry, is_new] = names_.try_emplace(id);
    if (is_new) entry->second = writer_.intern(demangle(text(id)));
    return entry->second;
  }

  StringId kernel_name(std::int64_t id) {
    const StringId found = name(id);
    writer_.note("kernels_without_name",
                 "kernels have no name in the file, so they count as compute. Export it again",
                 found == kNoString ? 1 : 0);
    return found;
  }

 private:
  ProcessWriter& writer_;
  std::optional<sqlite::Statement> query_;
  std::unordered_map<std::int64_t, StringId> names_;
};

}  // namespace ampscope::import
