#include "tracer/import/nvidia/nsys_rows.hpp"

namespace ampscope::import {

RowsByProcess::RowsByProcess(const sqlite::Database& database, std::string_view table) {
  // Some exports give a table a version suffix.
  for (const char* suffix : {"_V2", "_V3", ""}) {
    if (const std::string name = std::string(table) + suffix; database.has_table(name)) table_ = name;
  }
  if (table_.empty()) return;
  for (const char* column : {"globalTid", "globalPid"}) {
    if (database.has_column(table_, column))
      process_sql_ = fmt::format("coalesce({} >> {}, 0)", column, kThreadBits);
  }
  // Passing over this many rows costs about a seek, and keeps the list short when a few processes alternate.
  constexpr std::int64_t kWidestGap = 32;
  Row row(database, fmt::format("SELECT rowid, {} FROM {} ORDER BY rowid", process_sql_, table_));
  while (stretches_.size() <= kMostProcesses && row.next()) {
    const std::int64_t id = row.integer(0);
    std::vector<RowIds>& own = stretches_[row.integer(1)];
    if (own.empty() || id > saturating_add(own.back().last, kWidestGap)) own.push_back({.first = id});
    own.back().last = id;
  }
}

std::vector<std::int64_t> RowsByProcess::processes() const {
  std::vector<std::int64_t> found;
  found.reserve(stretches_.size());
  for (const auto& [process, own] : stretches_) found.push_back(process);
  return found;
}

void RowsByProcess::for_each_row(const sqlite::Database& database, std::int64_t process,
                                 std::initializer_list<std::string_view> columns,
                                 const std::function<void(const Row&)>& take) const {
  const auto own = stretches_.find(process);
  if (own == stretches_.end()) return;
  Row row(database, fmt::format("{} WHERE rowid BETWEEN ? AND ? AND {} = {}",
                                database.select_present(table_, columns), process_sql_, process));
  for (const RowIds& stretch : own->second) {
    row.bind(0, stretch.first);
    row.bind(1, stretch.last);
    while (row.next()) take(row);
  }
}

}  // namespace ampscope::import
