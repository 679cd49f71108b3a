#include "tracer/store/database_reader.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <limits>
#include <map>
#include <unordered_map>
#include <utility>

#include "tracer/records/needed_parts.hpp"
#include "tracer/records/process_writer.hpp"
#include "tracer/sqlite/connection_pool.hpp"
#include "tracer/sqlite/sqlite.hpp"
#include "tracer/store/digest.hpp"
#include "tracer/store/tables.hpp"

namespace ampscope::store {
namespace {

/// What version 1 left to the name of the format.
Capabilities capabilities_in_version_1(std::string_view format) {
  return {.times = format != "log" && format != "nccl-tests",
          .outcomes = format != "nccl-tests",
          .liveness = format == "recording"};
}

/// A connection, with the queries that every process needs.
class Connection {
 public:
  explicit Connection(const std::string& path)
      : database(sqlite::Database::read_only(path)), text(database, "SELECT text FROM strings WHERE id = ?") {
    constexpr std::string_view kDigestColumns[] = {"table_name", "column_count", "row_count", "digest",
                                                   "part"};
    if (database.has_table(kDigestTable))
      digests.emplace(database,
                      database.select_present(kDigestTable, kDigestColumns) + " WHERE process_id = ?");
    if (database.has_table(kPartsTable)) {
      parts.emplace(
          database,
          fmt::format(
              "SELECT part, first_step, end_step, is_detail FROM {} WHERE process_id = ? ORDER BY part",
              kPartsTable));
    }
  }

  /// Takes a process's id and, but for its own row, the bounds of a part's ids. Null if the file lacks the
  /// table.
  template <typename Row>
  sqlite::Statement* rows() {
    constexpr std::string_view kName = kTable<Row>.name;
    if (const auto found = rows_.find(kName); found != rows_.end()) return &found->second;
    if (!database.has_table(kName)) return nullptr;
    std::vector<std::string_view> columns;
    kTable<Row>.for_each_column([&](const auto& column) { columns.push_back(column.name); });
    const char* const filter = std::is_same_v<Row, Process>
                                   ? " WHERE id = ?"
                                   : " WHERE process_id = ? AND id BETWEEN ? AND ? ORDER BY id";
    return &rows_.try_emplace(kName, database, database.select_present(kName, columns) + filter)
                .first->second;
  }

  sqlite::Database database;
  sqlite::Statement text;
  std::optional<sqlite::Statement> digests;
  std::optional<sqlite::Statement> parts;

 private:
  std::map<std::string_view, sqlite::Statement> rows_;
};

class ProcessReader {
 public:
  ProcessReader(Connection& connection, std::int64_t id, Sink& sink)
      : connection_(connection), id_(id), writer_(sink, {}) {}

  /// `damage` is what is wrong with the file as a whole, if anything.
  void read(const std::string& damage, const StepWindow& wanted) {
    if (!damage.empty()) note_damage(damage);
    read_digests();
    pass_over_unwanted_parts(wanted);
    read_rows<Process>(0, [this](Process process) {
      if (!connection_.database.has_column(kTable<Process>.name, "shows_times"))
        process.shows = capabilities_in_version_1(process.format);
      writer_.process() = std::move(process);
    });
    writer_.process().database = connection_.database.path();
    for_each_record_kind([this]<typename Row>(const Row&) {
      for (const auto& [part, tables] : written_) {
        if (part == 0 || tables.contains(kTable<Row>.name))
          read_rows<Row>(part, [this](const Row& row) { writer_.add(row); });
      }
    });
    writer_.finish();
  }

 private:
  struct Written {
    std::int64_t columns = 0;
    std::int64_t rows = 0;
    std::int64_t digest = 0;
  };
  struct Name {
    StringId id = kNoString;
    std::int64_t digest = 0;
  };

  void note_damage(const std::string& what) {
    writer_.note("database_damaged",
                 fmt::format("parts of a database are damaged or were edited, so any figure may be wrong: in "
                             "{}, {}. Copy the file again, or import its source again",
                             connection_.database.path(), what));
  }

  void read_digests() {
    if (!connection_.digests) return;
    sqlite::Statement& query = *connection_.digests;
    query.bind(0, id_);
    while (query.next()) {
      const std::int64_t part =
          std::clamp<std::int64_t>(query.integer(4), 0, std::numeric_limits<std::int32_t>::max());
      written_[part][std::string(query.text(0))] = {query.integer(1), query.integer(2), query.integer(3)};
    }
  }

  void pass_over_unwanted_parts(const StepWindow& wanted) {
    if (!connection_.parts || wanted.is_whole_run()) return;
    std::vector<std::int64_t> numbers;
    std::vector<StoredSteps> parts;
    sqlite::Statement& query = *connection_.parts;
    for (query.bind(0, id_); query.next();) {
      numbers.push_back(query.integer(0));
      parts.push_back({query.integer(1), query.integer(2), query.integer(3) != 0});
    }
    const NeededParts needed = parts_needed_for(wanted, parts);
    for (std::size_t index = 0; index < parts.size(); ++index) {
      if (!needed.parts[index] && numbers[index] != 0) written_.erase(numbers[index]);
    }
    needed.note_the_rest(writer_);
  }

  void check(std::int64_t part, std::string_view table, int columns, const Digest& found) {
    if (!connection_.digests) return;
    const auto& tables = written_.at(part);
    const auto entry = tables.find(table);
    const Written written = entry != tables.end() ? entry->second : Written{};
    if (found.rows() != written.rows) {
      note_damage(
          fmt::format("{} has {} rows of process {}, and had {}", table, found.rows(), id_, written.rows));
    } else if (found.value() != written.digest && written.columns <= columns) {
      // With more columns, it is from a later release, whose digest covers values that are not read here.
      note_damage(fmt::format("the values of process {} in {} are not those that were written", id_, table));
    }
  }

  template <typename Row, typename Take>
  void read_rows(std::int64_t part, Take take) {
    Digest digest;
    sqlite::Statement* const query = connection_.rows<Row>();
    if (query != nullptr) query->bind(0, id_);
    if (query != nullptr && !std::is_same_v<Row, Process>) {
      query->bind(1, part == 0 ? std::numeric_limits<std::int64_t>::min() : part << kRowBits);
      query->bind(2, part << kRowBits | ((std::int64_t{1} << kRowBits) - 1));
    }
    while (query != nullptr && query->next()) {
      Row row;
      int index = 0;
      kTable<Row>.for_each_column([&](const auto& column) {
        if (!query->is_null(index)) read_value(*query, index, column.of(row), digest);
        ++index;
      });
      digest.end_row();
      take(std::move(row));
    }
    check(part, kTable<Row>.name, kTable<Row>.kColumns, digest);
  }

  template <typename Value>
  void read_value(const sqlite::Statement& query, int index, Value& value, Digest& digest) {
    if constexpr (kIsOptional<Value>) {
      read_value(query, index, value.emplace(), digest);
    } else if constexpr (std::is_same_v<Value, StringId>) {
      const Name& name = name_with(query.integer(index));
      digest.add(index, name.digest);
      value = name.id;
    } else if constexpr (std::is_enum_v<Value>) {
      const std::string_view text = query.text(index);
      digest.add(index, text);
      value = from_name<Value>(text).value_or(value);
    } else if constexpr (std::is_integral_v<Value>) {
      const std::int64_t number = query.integer(index);
      digest.add(index, number);
      value = static_cast<Value>(number);
    } else if constexpr (std::is_floating_point_v<Value>) {
      value = query.real(index);
      if (value == 0 && query.text(index) == kNotANumber) value = NAN;
      std::isnan(value) ? digest.add(index, kNotANumber) : digest.add(index, value);
    } else {
      value = query.text(index);
      digest.add(index, value);
    }
  }

  const Name& name_with(std::int64_t file_id) {
    const auto [entry, is_new] = names_.try_emplace(file_id);
    if (is_new) {
      sqlite::Statement& query = connection_.text;
      query.bind(0, file_id);
      if (query.next()) entry->second = {writer_.intern(query.text(0)), Digest::of_text(query.text(0))};
      query.reset();
    }
    return entry->second;
  }

  Connection& connection_;
  std::int64_t id_;
  ProcessWriter writer_;
  std::map<std::int64_t, std::map<std::string, Written, std::less<>>> written_{
      {0, {}}};  ///< By part and table.
  std::unordered_map<std::int64_t, Name> names_;
};

/// What the digests of single processes cannot show. Empty if nothing is wrong.
std::string damage_to_file(const sqlite::Database& database, std::int64_t version) {
  if (database.is_cut_off()) return "the last page is cut off";
  if (database.integer("SELECT 1 FROM processes WHERE id IS NULL")) return "processes have lost their ids";
  const bool has_digests = database.has_table(kDigestTable);
  if (version > 1 && !has_digests) return "the table of digests is missing";
  // A user may delete a process, which leaves the pages sound. Version 1 has only this check, on all of them.
  return database.pages_are_sound(has_digests ? kTable<Process>.name : "") ? "" : "SQLite finds broken pages";
}

}  // namespace

bool is_ampscope_database(std::string_view head) {
  constexpr std::size_t kApplicationIdOffset = 68;
  return sqlite::has_signature(head) && head.size() > kApplicationIdOffset &&
         head.substr(kApplicationIdOffset).starts_with("AMPS");
}

std::vector<Source> open_database(const std::string& path) {
  const auto database = sqlite::Database::read_only(path);
  const std::int64_t version = database.integer("PRAGMA user_version").value_or(0);
  if (version > kFormatVersion) {
    throw InputError(
        path,
        fmt::format("written by a newer ampscope (format {}; this one reads up to {}). Upgrade ampscope.",
                    version, kFormatVersion));
  }
  std::vector<std::int64_t> ids;
  for (sqlite::Statement query(database, "SELECT id FROM processes ORDER BY id"); query.next();)
    ids.push_back(query.integer(0));
  std::string damage = damage_to_file(database, version);
  if (ids.empty() && (!damage.empty() || database.integer("SELECT 1 FROM strings"))) {
    throw InputError(path,
                     "is damaged: it has lost all its processes. Copy it again, or import its source again.");
  }

  const auto pool = std::make_shared<sqlite::ConnectionPool<Connection>>(path, ids.size());
  const std::uint64_t bytes = std::filesystem::file_size(path);
  std::vector<Source> sources;
  sources.reserve(ids.size());
  for (const std::int64_t id : ids) {
    // The first process tells of the file's damage.
    sources.push_back(
        {path, bytes / ids.size(), [pool, id, told = std::exchange(damage, {})](const ReadContext& context) {
           pool->read_source([&](Connection& connection) {
             ProcessReader(connection, id, context.sink).read(told, context.wanted);
           });
         }});
  }
  return sources;
}

}  // namespace ampscope::store
