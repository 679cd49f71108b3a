// RAII for SQLite, shared by the store and by the readers of nsys and nvprof files.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

struct sqlite3;
struct sqlite3_stmt;

namespace ampscope::sqlite {

class Database;

/// Columns count from 0, and so do parameters.
class Statement {
 public:
  Statement(const Database& database, std::string_view sql);

  void bind(int parameter, std::int64_t value);
  void bind(int parameter, double value);
  /// The text must stay alive until the statement has run.
  void bind(int parameter, std::string_view value);
  void bind(int parameter, std::nullopt_t);

  /// Moves to the next row. At the end it returns false, and the statement can be run again.
  bool next();
  /// Makes the statement ready to be bound and run again before its end.
  void reset();

  bool is_null(int column) const;
  std::int64_t integer(int column) const;
  double real(int column) const;
  /// Text or a blob. Valid until next().
  std::string_view text(int column) const;
  std::optional<std::int64_t> optional_integer(int column) const {
    return is_null(column) ? std::nullopt : std::optional(integer(column));
  }

 private:
  const Database* database_;
  std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)> handle_;
};

/// For one thread at a time. Every failure is an InputError that names the file.
class Database {
 public:
  /// Never writes to the file or beside it.
  static Database read_only(const std::string& path);
  /// `shown_path` is the name that messages use.
  static Database create(const std::string& path, const std::string& shown_path);

  void execute(const std::string& sql) const;
  /// The first column of the first row, or nothing if there is none or it is NULL.
  std::optional<std::int64_t> integer(std::string_view sql) const;
  bool has_table(std::string_view name) const;
  bool has_column(std::string_view table, std::string_view column) const;
  /// "SELECT ... FROM table", with NULL in the place of each column that the table lacks.
  std::string select_present(std::string_view table, std::span<const std::string_view> columns) const;
  /// Whether the file ends inside a page, whose rest SQLite would take for zeros.
  bool is_cut_off() const;
  /// SQLite's check of how the pages of a table, or with no name all pages, fit together. It reads them all.
  bool pages_are_sound(std::string_view table) const;
  const std::string& path() const { return path_; }

 private:
  friend class Statement;
  Database(const std::string& uri, std::string shown_path, bool writable);
  [[noreturn]] void fail() const;
  /// With no column, whether there is such a table.
  bool has(std::string_view table, const char* column) const;

  std::string path_;
  bool writable_;
  std::unique_ptr<sqlite3, int (*)(sqlite3*)> handle_;
};

/// Whether a file that begins with these bytes is an SQLite database.
constexpr bool has_signature(std::string_view head) { return head.starts_with("SQLite format 3"); }

}  // namespace ampscope::sqlite
