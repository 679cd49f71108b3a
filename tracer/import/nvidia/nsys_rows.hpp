// Which rows of an nsys export belong to which process.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "tracer/import/nvidia/foreign_tables.hpp"

namespace ampscope::import {

/// A global id packs the machine, the process and the thread, which takes the low 24 bits.
inline constexpr int kThreadBits = 24;

/// A table that mixes the rows of all processes and has no index on them. One pass finds where each process
/// has its rows, so that reading them all does not take a pass for each.
class RowsByProcess {
 public:
  static constexpr std::size_t kMostProcesses = 65'536;

  /// A table that is missing has no rows. Stops early past kMostProcesses.
  RowsByProcess(const sqlite::Database& database, std::string_view table);

  /// Rows that name none all belong to process 0.
  std::vector<std::int64_t> processes() const;

  /// Visits the process's rows in the table's order. A missing column is NULL.
  void for_each_row(const sqlite::Database& database, std::int64_t process,
                    std::initializer_list<std::string_view> columns,
                    const std::function<void(const Row&)>& take) const;

 private:
  /// May hold rows of other processes too.
  struct RowIds {
    std::int64_t first = 0;
    std::int64_t last = 0;
  };

  std::string table_;
  std::string process_sql_ = "0";
  std::map<std::int64_t, std::vector<RowIds>> stretches_;
};

}  // namespace ampscope::import
