#include "tracer/store/database_writer.hpp"

#include <fmt/format.h>

#include <cmath>
#include <map>
#include <mutex>
#include <span>

#include "tracer/store/schema.hpp"
#include "tracer/store/tables.hpp"

namespace ampscope::store {
namespace {

/// Several rows in one statement are a third faster.
constexpr std::size_t kRowsPerStatement = 32;
constexpr std::size_t kRowsPerBatch = 32 * kRowsPerStatement;

/// A process's names, and the ids that the file gives them.
struct Names {
  const StringPool* pool = nullptr;
  std::vector<std::int64_t> file_ids;
};

template <typename Variant>
struct VectorsOf;
template <typename... Kinds>
struct VectorsOf<std::variant<Kinds...>> {
  using Type = std::tuple<std::vector<Kinds>...>;
};

}  // namespace

class DatabaseWriter::Connection {
 public:
  Connection(const std::string& path, const std::string& shown_path)
      : database(sqlite::Database::create(path, shown_path)) {
    // A file that is not finished is thrown away, so it needs no journal.
    database.execute(
        "PRAGMA page_size = 16384; PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA cache_size = "
        "-32768; BEGIN");
    create_tables(database);
  }

  /// Each row starts with two keys: `process`, and `next_id` counting up.
  template <typename Row>
  void insert(std::int64_t process, std::int64_t& next_id, std::span<const Row> rows, Names& names) {
    while (!rows.empty()) {
      const std::size_t count = rows.size() >= kRowsPerStatement ? kRowsPerStatement : 1;
      sqlite::Statement& statement = insert_statement(kTable<Row>.name, kTable<Row>.kColumns + 2, count);
      int parameter = 0;
      for (const Row& row : rows.first(count)) {
        statement.bind(parameter++, process);
        statement.bind(parameter++, next_id++);
        kTable<Row>.for_each_column(
            [&](const auto& column) { bind(statement, parameter++, row.*column.member, names); });
      }
      statement.next();
      rows = rows.subspan(count);
    }
  }

  void insert_process(std::int64_t id, const Process& process) {
    sqlite::Statement& statement = insert_statement("processes", kTable<Process>.kColumns + 2, 1);
    statement.bind(0, id);
    statement.bind(1, std::nullopt);
    int parameter = 2;
    Names none;
    kTable<Process>.for_each_column(
        [&](const auto& column) { bind(statement, parameter++, process.*column.member, none); });
    statement.next();
    ids_by_serial[process.serial] = id;
  }

  sqlite::Database database;
  std::mutex mutex;
  std::int64_t processes = 0;
  std::map<std::int64_t, std::int64_t> ids_by_serial;

 private:
  sqlite::Statement& insert_statement(std::string_view table, int columns, std::size_t rows) {
    if (const auto found = statements_.find({table, rows}); found != statements_.end()) return found->second;
    const std::string row =
        fmt::format("({})", fmt::join(std::vector(static_cast<std::size_t>(columns), '?'), ","));
    const std::string sql =
        fmt::format("INSERT INTO {} VALUES {}", table, fmt::join(std::vector(rows, row), ","));
    return statements_.try_emplace({table, rows}, database, sql).first->second;
  }

  std::int64_t file_id(StringId id, Names& names) {
    if (id >= names.file_ids.size()) names.file_ids.resize(names.pool->size());
    std::int64_t& known = names.file_ids[id];
    if (known != 0) return known;
    const std::size_t before = strings_.size();
    known = strings_.intern((*names.pool)[id]);
    if (strings_.size() > before) {
      sqlite::Statement& statement = insert_statement("strings", 2, 1);
      statement.bind(0, known);
      statement.bind(1, (*names.pool)[id]);
      statement.next();
    }
    return known;
  }

  template <typename Value>
  void bind(sqlite::Statement& statement, int parameter, const Value& value, Names& names) {
    if constexpr (kIsOptional<Value>) {
      value ? bind(statement, parameter, *value, names) : statement.bind(parameter, std::nullopt);
    } else if constexpr (std::is_same_v<Value, StringId>) {
      value == kNoString ? statement.bind(parameter, std::nullopt)
                         : statement.bind(parameter, file_id(value, names));
    } else if constexpr (std::is_enum_v<Value>) {
      statement.bind(parameter, name_of(value));
    } else if constexpr (std::is_integral_v<Value>) {
      statement.bind(parameter, static_cast<std::int64_t>(value));
    } else if constexpr (std::is_floating_point_v<Value>) {
      // SQLite would store NaN as NULL, which means "unknown" here.
      std::isnan(value) ? statement.bind(parameter, std::string_view("NaN"))
                        : statement.bind(parameter, value);
    } else {
      value.empty() ? statement.bind(parameter, std::nullopt)
                    : statement.bind(parameter, std::string_view(value));
    }
  }

  StringPool strings_;
  std::map<std::pair<std::string_view, std::size_t>, sqlite::Statement> statements_;
};

class DatabaseWriter::ProcessRows : public ProcessSink {
 public:
  ProcessRows(Connection& connection, const StringPool& strings, std::int64_t id)
      : connection_(connection), names_{&strings}, id_(id) {}

  void add(const Record& record) override {
    std::visit(
        [this]<typename Row>(const Row& row) {
          auto& rows = std::get<std::vector<Row>>(waiting_);
          rows.push_back(row);
          if (rows.size() >= kRowsPerBatch) flush(rows);
        },
        record);
  }

  void finish(const Process& process) override {
    std::apply([this](auto&... rows) { (flush(rows), ...); }, waiting_);
    const std::scoped_lock lock(connection_.mutex);
    connection_.insert_process(id_, process);
  }

 private:
  template <typename Row>
  void flush(std::vector<Row>& rows) {
    const std::scoped_lock lock(connection_.mutex);
    connection_.insert<Row>(id_, next_ids_[kTable<Row>.name], rows, names_);
    rows.clear();
  }

  Connection& connection_;
  Names names_;
  std::int64_t id_;
  VectorsOf<Record>::Type waiting_;
  std::map<std::string_view, std::int64_t> next_ids_;
};

DatabaseWriter::DatabaseWriter(const std::string& path, const std::string& shown_path)
    : connection_(std::make_unique<Connection>(path, shown_path)) {}

DatabaseWriter::~DatabaseWriter() = default;

std::unique_ptr<ProcessSink> DatabaseWriter::begin_process(const StringPool& strings) {
  const std::scoped_lock lock(connection_->mutex);
  return std::make_unique<ProcessRows>(*connection_, strings, ++connection_->processes);
}

void DatabaseWriter::add_rank(std::int64_t serial, int rank, const std::vector<MergedStep>& steps,
                              const std::vector<MergedCollective>& collectives) {
  const std::int64_t id = connection_->ids_by_serial.at(serial);
  connection_->database.execute(fmt::format("UPDATE processes SET rank = {} WHERE id = {}", rank, id));
  Names none;
  std::int64_t next_step = 0;
  std::int64_t next_collective = 0;
  connection_->insert<MergedStep>(id, next_step, steps, none);
  connection_->insert<MergedCollective>(id, next_collective, collectives, none);
}

void DatabaseWriter::commit() {
  create_indexes_and_views(connection_->database);
  connection_->database.execute("COMMIT");
  connection_.reset();
}

}  // namespace ampscope::store
