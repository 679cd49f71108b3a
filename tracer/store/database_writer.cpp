#include "tracer/store/database_writer.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cmath>
#include <map>
#include <mutex>
#include <vector>

#include "tracer/store/digest.hpp"
#include "tracer/store/schema.hpp"
#include "tracer/store/tables.hpp"

namespace ampscope::store {
namespace {

/// Several rows in one statement are a third faster.
constexpr std::size_t kRowsPerStatement = 32;
constexpr std::size_t kRowsPerBatch = 32 * kRowsPerStatement;

/// A process's names, as the file knows them.
struct Names {
  struct InFile {
    std::int64_t id = 0;
    std::int64_t digest = 0;
  };
  const StringPool* pool = nullptr;
  std::vector<InFile> in_file;
};

/// The rows that a process has in one table so far.
struct Written {
  Place place;
  std::int64_t rows = 0;
  Digest* digest = nullptr;  ///< None for the merged rows, which are not read back.
};

/// A process's rows for one table.
template <typename Row>
struct Batch {
  std::vector<Row> waiting;
  Digest digest;
};

template <typename Variant>
struct BatchesOf;
template <typename... Kinds>
struct BatchesOf<std::variant<Kinds...>> {
  using Type = std::tuple<Batch<Kinds>...>;
};

std::string rows_of(Place place) {
  return fmt::format("process_id = {} AND id >= {} AND id < {}", place.process, place.part << kRowBits,
                     (place.part + 1) << kRowBits);
}

}  // namespace

class DatabaseWriter::Connection {
 public:
  Connection(const std::string& path, const std::string& shown_path)
      : database(sqlite::Database::create(path, shown_path)) {
    // A file that is not finished is thrown away, so it needs no journal.
    database.execute(
        "PRAGMA page_size = 16384; PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = "
        "-4096; PRAGMA secure_delete = OFF; BEGIN");
    create_tables(database);
  }

  /// Each row starts with two keys: its process, and its number there.
  template <typename Row>
  void insert(std::span<const Row> rows, Written& written, Names& names) {
    while (!rows.empty()) {
      const std::size_t count = rows.size() >= kRowsPerStatement ? kRowsPerStatement : 1;
      sqlite::Statement& statement = insert_statement(kTable<Row>.name, kTable<Row>.kColumns + 2, count);
      int parameter = 0;
      for (const Row& row : rows.first(count)) {
        statement.bind(parameter++, written.place.process);
        statement.bind(parameter++, (written.place.part << kRowBits) + written.rows++);
        bind_row(row, {statement, parameter, written.digest}, names);
        parameter += kTable<Row>.kColumns;
      }
      statement.next();
      rows = rows.subspan(count);
    }
  }

  void insert_process(std::int64_t id, const Process& process) {
    sqlite::Statement& statement = insert_statement(kTable<Process>.name, kTable<Process>.kColumns + 2, 1);
    statement.bind(0, id);
    statement.bind(1, std::nullopt);
    Names none;
    Digest digest;
    bind_row(process, {statement, 2, &digest}, none);
    statement.next();
    insert_digest<Process>({id}, digest);
    ids_by_serial[process.serial] = id;
  }

  template <typename Row>
  void insert_digest(Place place, const Digest& digest) {
    if (digest.rows() == 0) return;
    sqlite::Statement& statement = insert_statement(kDigestTable, 6, 1);
    statement.bind(0, place.process);
    statement.bind(1, kTable<Row>.name);
    statement.bind(2, std::int64_t{kTable<Row>.kColumns});
    statement.bind(3, digest.rows());
    statement.bind(4, digest.value());
    statement.bind(5, place.part);
    statement.next();
  }

  /// Goes on after the rows that the place has.
  template <typename Row>
  void append_merged(Place place, std::span<const Row> rows) {
    Written written{place,
                    database
                        .integer(fmt::format("SELECT id + 1 - {} FROM {} WHERE {} ORDER BY id DESC LIMIT 1",
                                             place.part << kRowBits, kTable<Row>.name, rows_of(place)))
                        .value_or(0)};
    Names none;
    insert(rows, written, none);
  }

  sqlite::Database database;
  std::mutex mutex;
  std::int64_t processes = 0;
  std::map<std::int64_t, ProcessId> ids_by_serial;

 private:
  sqlite::Statement& insert_statement(std::string_view table, int columns, std::size_t rows) {
    if (const auto found = statements_.find({table, rows}); found != statements_.end()) return found->second;
    const std::string row =
        fmt::format("({})", fmt::join(std::vector(static_cast<std::size_t>(columns), '?'), ","));
    const std::string sql =
        fmt::format("INSERT INTO {} VALUES {}", table, fmt::join(std::vector(rows, row), ","));
    return statements_.try_emplace({table, rows}, database, sql).first->second;
  }

  const Names::InFile& name_in_file(StringId id, Names& names) {
    if (id >= names.in_file.size()) names.in_file.resize(names.pool->size());
    Names::InFile& known = names.in_file[id];
    if (known.id != 0) return known;
    const std::string_view text = (*names.pool)[id];
    const std::size_t before = strings_.size();
    known = {strings_.intern(text), Digest::of_text(text)};
    if (strings_.size() > before) {
      sqlite::Statement& statement = insert_statement("strings", 2, 1);
      statement.bind(0, known.id);
      statement.bind(1, text);
      statement.next();
    }
    return known;
  }

  /// Where the next value of a row goes.
  struct Cell {
    sqlite::Statement& statement;
    int first_parameter = 0;
    Digest* digest = nullptr;
    int column = 0;

    void clear() const { statement.bind(first_parameter + column, std::nullopt); }
    void set(auto stored) const { set(stored, stored); }
    void set(auto stored, auto digested) const {
      statement.bind(first_parameter + column, stored);
      if (digest != nullptr) digest->add(column, digested);
    }
  };

  template <typename Row>
  void bind_row(const Row& row, Cell cell, Names& names) {
    kTable<Row>.for_each_column([&](const auto& column) {
      bind(cell, column.of(row), names);
      ++cell.column;
    });
    if (cell.digest != nullptr) cell.digest->end_row();
  }

  template <typename Value>
  void bind(const Cell& cell, const Value& value, Names& names) {
    if constexpr (kIsOptional<Value>) {
      value ? bind(cell, *value, names) : cell.clear();
    } else if constexpr (std::is_same_v<Value, StringId>) {
      if (value == kNoString) return cell.clear();
      const Names::InFile& name = name_in_file(value, names);
      cell.set(name.id, name.digest);
    } else if constexpr (std::is_enum_v<Value>) {
      cell.set(name_of(value));
    } else if constexpr (std::is_integral_v<Value>) {
      cell.set(static_cast<std::int64_t>(value));
    } else if constexpr (std::is_floating_point_v<Value>) {
      std::isnan(value) ? cell.set(kNotANumber) : cell.set(value);
    } else {
      value.empty() ? cell.clear() : cell.set(std::string_view(value));
    }
  }

  StringPool strings_;
  std::map<std::pair<std::string_view, std::size_t>, sqlite::Statement> statements_;
};

class DatabaseWriter::ProcessRows : public ProcessSink {
 public:
  ProcessRows(Connection& connection, const StringPool& strings, Place place)
      : connection_(connection), names_{&strings}, place_(place) {}

  void add(const Record& record) override {
    std::visit(
        [this]<typename Row>(const Row& row) {
          auto& batch = std::get<Batch<Row>>(batches_);
          batch.waiting.push_back(row);
          if (batch.waiting.size() < kRowsPerBatch) return;
          const std::scoped_lock lock(connection_.mutex);
          flush(batch);
        },
        record);
  }

  void finish(const Process& process) override {
    const std::scoped_lock lock(connection_.mutex);
    std::apply([this](auto&... batch) { (close(batch), ...); }, batches_);
    if (place_.part == 0) connection_.insert_process(place_.process, process);
  }

 private:
  // The callers of these two hold the connection's lock.
  template <typename Row>
  void flush(Batch<Row>& batch) {
    Written written{place_, batch.digest.rows(), &batch.digest};
    connection_.insert<Row>(batch.waiting, written, names_);
    batch.waiting.clear();
  }

  template <typename Row>
  void close(Batch<Row>& batch) {
    flush(batch);
    connection_.insert_digest<Row>(place_, batch.digest);
  }

  Connection& connection_;
  Names names_;
  Place place_;
  BatchesOf<Record>::Type batches_;
};

DatabaseWriter::DatabaseWriter(const std::string& path, const std::string& shown_path)
    : connection_(std::make_unique<Connection>(path, shown_path)) {}

DatabaseWriter::~DatabaseWriter() = default;

std::unique_ptr<ProcessSink> DatabaseWriter::begin_process(const StringPool& strings) {
  return begin_part({new_process()}, strings);
}

ProcessId DatabaseWriter::new_process() {
  const std::scoped_lock lock(connection_->mutex);
  return ++connection_->processes;
}

std::unique_ptr<ProcessSink> DatabaseWriter::begin_part(Place place, const StringPool& strings) {
  return std::make_unique<ProcessRows>(*connection_, strings, place);
}

ProcessId DatabaseWriter::id_of(const Process& finished) const {
  return connection_->ids_by_serial.at(finished.serial);
}

void DatabaseWriter::describe_part(Place place, const StoredSteps& steps) {
  connection_->database.execute(fmt::format("INSERT INTO {} VALUES ({}, {}, {}, {}, {:d})", kPartsTable,
                                            place.process, place.part, steps.first, steps.end,
                                            steps.is_detail));
}

void DatabaseWriter::remove_part(Place place) {
  const sqlite::Database& database = connection_->database;
  const auto remove_rows = [&]<typename Row>(const Row& /*kind*/) {
    database.execute(fmt::format("DELETE FROM {} WHERE {}", kTable<Row>.name, rows_of(place)));
  };
  for_each_record_kind(remove_rows);
  remove_rows(MergedStep());
  remove_rows(MergedCollective());
  for (const std::string_view table : {kDigestTable, kPartsTable})
    database.execute(
        fmt::format("DELETE FROM {} WHERE process_id = {} AND part = {}", table, place.process, place.part));
}

void DatabaseWriter::set_rank(ProcessId process, int rank) {
  connection_->database.execute(fmt::format("UPDATE processes SET rank = {} WHERE id = {}", rank, process));
}

void DatabaseWriter::add_merged(Place place, std::span<const MergedStep> steps) {
  connection_->append_merged(place, steps);
}

void DatabaseWriter::add_merged(Place place, std::span<const MergedCollective> collectives) {
  connection_->append_merged(place, collectives);
}

void DatabaseWriter::write_out() {
  create_indexes(connection_->database);
  connection_->database.execute("COMMIT; BEGIN");
}

std::uint64_t DatabaseWriter::bytes_in_use() const {
  return static_cast<std::uint64_t>(
      *connection_->database.integer("SELECT (page_count - freelist_count) * page_size FROM "
                                     "pragma_page_count, pragma_freelist_count, pragma_page_size"));
}

void DatabaseWriter::commit() {
  create_indexes(connection_->database);
  connection_->database.execute("COMMIT");
  connection_.reset();
}

}  // namespace ampscope::store
