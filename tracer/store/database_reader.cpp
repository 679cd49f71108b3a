#include "tracer/store/database_reader.hpp"

#include <fmt/format.h>

#include <cmath>
#include <filesystem>
#include <unordered_map>

#include "tracer/records/process_writer.hpp"
#include "tracer/sqlite/sqlite.hpp"
#include "tracer/store/tables.hpp"

namespace ampscope::store {
namespace {

class ProcessReader {
 public:
  ProcessReader(const std::string& path, std::int64_t id, Sink& sink)
      : database_(sqlite::Database::read_only(path)),
        id_(id),
        writer_(sink, {}),
        string_query_(database_, "SELECT text FROM strings WHERE id = ?") {}

  void read() {
    read_rows<Process>("id", "", [this](Process process) {
      process.database = database_.path();
      writer_.process() = std::move(process);
    });
    for_each_record_kind([this]<typename Row>(const Row&) {
      if (database_.has_table(kTable<Row>.name))
        read_rows<Row>("process_id", "ORDER BY id", [this](const Row& row) { writer_.add(row); });
    });
    writer_.finish();
  }

 private:
  template <typename Row, typename Take>
  void read_rows(std::string_view key, std::string_view order, Take take) {
    std::vector<std::string_view> columns;
    kTable<Row>.for_each_column([&](const auto& column) {
      columns.push_back(database_.has_column(kTable<Row>.name, column.name) ? column.name : "NULL");
    });
    sqlite::Statement query(database_,
                            fmt::format("SELECT {} FROM {} WHERE {} = {} {}", fmt::join(columns, ","),
                                        kTable<Row>.name, key, id_, order));
    while (query.next()) {
      Row row;
      int index = 0;
      kTable<Row>.for_each_column([&](const auto& column) {
        if (!query.is_null(index)) read_value(query, index, row.*column.member);
        ++index;
      });
      take(std::move(row));
    }
  }

  template <typename Value>
  void read_value(const sqlite::Statement& query, int index, Value& value) {
    if constexpr (kIsOptional<Value>) {
      read_value(query, index, value.emplace());
    } else if constexpr (std::is_same_v<Value, StringId>) {
      value = local_id(query.integer(index));
    } else if constexpr (std::is_enum_v<Value>) {
      value = from_name<Value>(query.text(index)).value_or(value);
    } else if constexpr (std::is_integral_v<Value>) {
      value = static_cast<Value>(query.integer(index));
    } else if constexpr (std::is_floating_point_v<Value>) {
      value = query.real(index);
      if (value == 0 && query.text(index) == "NaN") value = NAN;
    } else {
      value = query.text(index);
    }
  }

  StringId local_id(std::int64_t file_id) {
    const auto [entry, is_new] = local_ids_.try_emplace(file_id, kNoString);
    if (is_new) {
      string_query_.bind(0, file_id);
      if (string_query_.next()) entry->second = writer_.intern(string_query_.text(0));
      string_query_.reset();
    }
    return entry->second;
  }

  sqlite::Database database_;
  std::int64_t id_;
  ProcessWriter writer_;
  sqlite::Statement string_query_;
  std::unordered_map<std::int64_t, StringId> local_ids_;
};

}  // namespace

bool is_ampscope_database(std::string_view head) {
  constexpr std::size_t kApplicationIdOffset = 68;
  return sqlite::has_signature(head) && head.size() > kApplicationIdOffset &&
         head.substr(kApplicationIdOffset).starts_with("AMPS");
}

std::vector<Source> open_database(const std::string& path) {
  const auto database = sqlite::Database::read_only(path);
  if (const auto version = database.integer("PRAGMA user_version").value_or(0); version > kFormatVersion) {
    throw InputError(
        path,
        fmt::format("written by a newer ampscope (format {}; this one reads up to {}). Upgrade ampscope.",
                    version, kFormatVersion));
  }
  std::vector<Source> sources;
  for (sqlite::Statement query(database, "SELECT id FROM processes ORDER BY id"); query.next();) {
    sources.push_back({.path = path, .read = [path, id = query.integer(0)](const ReadContext& context) {
                         ProcessReader(path, id, context.sink).read();
                       }});
  }
  for (Source& source : sources) source.bytes = std::filesystem::file_size(path) / sources.size();
  return sources;
}

}  // namespace ampscope::store
