#include "tracer/sqlite/sqlite.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sqlite3.h>

#include <filesystem>
#include <utility>
#include <vector>

#include "tracer/records/sink.hpp"

namespace ampscope::sqlite {
namespace {

std::string uri_of(const std::string& path) {
  std::string uri = "file://";
  for (const char c : std::filesystem::absolute(path).string()) {
    uri += c == '%' || c == '?' || c == '#' ? fmt::format("%{:02x}", c) : std::string(1, c);
  }
  return uri;
}

}  // namespace

Database::Database(const std::string& uri, std::string shown_path, bool writable)
    : path_(std::move(shown_path)), writable_(writable), handle_(nullptr, &sqlite3_close_v2) {
  // Counting allocations takes a lock that every thread's connection would share.
  [[maybe_unused]] static const int configured = sqlite3_config(SQLITE_CONFIG_MEMSTATUS, 0);
  const int mode = writable ? SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE : SQLITE_OPEN_READONLY;
  sqlite3* opened = nullptr;
  const int status =
      sqlite3_open_v2(uri.c_str(), &opened, mode | SQLITE_OPEN_URI | SQLITE_OPEN_NOMUTEX, nullptr);
  handle_.reset(opened);
  if (status != SQLITE_OK) fail();
}

Database Database::read_only(const std::string& path) {
  // Opened in any other way, a database in WAL mode gets two new files beside it. With a log already
  // there, its rows are part of the database.
  std::error_code ignored;
  const bool has_log = std::filesystem::exists(path + "-wal", ignored);
  Database database(uri_of(path) + (has_log ? "?mode=ro" : "?immutable=1"), path, false);
  // Readers name only tables. A view in a table's place could run for ever.
  sqlite3_db_config(database.handle_.get(), SQLITE_DBCONFIG_ENABLE_VIEW, 0, nullptr);
  return database;
}

Database Database::create(const std::string& path, const std::string& shown_path) {
  // Nobody else knows of the file yet, and some clusters' file systems have no locks.
  return {uri_of(path) + "?nolock=1", shown_path, true};
}

void Database::fail() const {
  const char* cause = handle_ ? sqlite3_errmsg(handle_.get()) : "out of memory";
  throw InputError(
      path_,
      writable_ ? fmt::format("cannot write the database ({}). Check the folder and its free space, or "
                              "choose another with -o.",
                              cause)
                : fmt::format(
                      "cannot read the database ({}). It may be damaged or cut off: copy or export it again.",
                      cause));
}

void Database::execute(const std::string& sql) const {
  if (sqlite3_exec(handle_.get(), sql.c_str(), nullptr, nullptr, nullptr) != SQLITE_OK) fail();
}

std::optional<std::int64_t> Database::integer(std::string_view sql) const {
  Statement query(*this, sql);
  return query.next() ? query.optional_integer(0) : std::nullopt;
}

bool Database::has(std::string_view table, const char* column) const {
  const int status = sqlite3_table_column_metadata(handle_.get(), nullptr, std::string(table).c_str(), column,
                                                   nullptr, nullptr, nullptr, nullptr, nullptr);
  if (status != SQLITE_OK && status != SQLITE_ERROR) fail();
  return status == SQLITE_OK;
}

bool Database::has_table(std::string_view name) const { return has(name, nullptr); }

bool Database::has_column(std::string_view table, std::string_view column) const {
  return has(table, std::string(column).c_str());
}

std::string Database::select_present(std::string_view table,
                                     std::span<const std::string_view> columns) const {
  std::vector<std::string> selected;
  for (const std::string_view column : columns)
    selected.push_back(has_column(table, column) ? fmt::format("[{}]", column) : "NULL");
  return fmt::format("SELECT {} FROM [{}]", fmt::join(selected, ","), table);
}

bool Database::is_cut_off() const {
  const auto page_bytes = static_cast<std::uintmax_t>(integer("PRAGMA page_size").value_or(1));
  return std::filesystem::file_size(path_) % page_bytes != 0;
}

bool Database::pages_are_sound(std::string_view table) const {
  // A number in the place of the table is how many faults to look for.
  Statement check(*this, fmt::format("PRAGMA quick_check({})", table.empty() ? "1" : table));
  return check.next() && check.text(0) == "ok";
}

Statement::Statement(const Database& database, std::string_view sql)
    : database_(&database), handle_(nullptr, &sqlite3_finalize) {
  sqlite3_stmt* prepared = nullptr;
  const int status = sqlite3_prepare_v2(database.handle_.get(), sql.data(), static_cast<int>(sql.size()),
                                        &prepared, nullptr);
  handle_.reset(prepared);
  if (status != SQLITE_OK) database.fail();
}

void Statement::bind(int parameter, std::int64_t value) {
  sqlite3_bind_int64(handle_.get(), parameter + 1, value);
}
void Statement::bind(int parameter, double value) {
  sqlite3_bind_double(handle_.get(), parameter + 1, value);
}
void Statement::bind(int parameter, std::nullopt_t) { sqlite3_bind_null(handle_.get(), parameter + 1); }
void Statement::bind(int parameter, std::string_view value) {
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage)
  sqlite3_bind_text64(handle_.get(), parameter + 1, value.empty() ? "" : value.data(), value.size(),
                      SQLITE_STATIC, SQLITE_UTF8);
}

bool Statement::next() {
  const int status = sqlite3_step(handle_.get());
  if (status == SQLITE_ROW) return true;
  if (status != SQLITE_DONE) database_->fail();
  reset();
  return false;
}

void Statement::reset() { sqlite3_reset(handle_.get()); }
bool Statement::is_null(int column) const {
  return sqlite3_column_type(handle_.get(), column) == SQLITE_NULL;
}
std::int64_t Statement::integer(int column) const { return sqlite3_column_int64(handle_.get(), column); }
double Statement::real(int column) const { return sqlite3_column_double(handle_.get(), column); }

std::string_view Statement::text(int column) const {
  const auto* bytes = static_cast<const char*>(sqlite3_column_blob(handle_.get(), column));
  return bytes == nullptr
             ? std::string_view()
             : std::string_view(bytes, static_cast<std::size_t>(sqlite3_column_bytes(handle_.get(), column)));
}

}  // namespace ampscope::sqlite
