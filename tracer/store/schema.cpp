#include "tracer/store/schema.hpp"

#include <fmt/format.h>

#include <type_traits>

#include "tracer/store/digest.hpp"
#include "tracer/store/tables.hpp"

namespace ampscope::store {
namespace {

template <typename Value>
constexpr std::string_view sql_type() {
  if constexpr (kIsOptional<Value>) {
    return sql_type<typename Value::value_type>();
  } else if constexpr (std::is_same_v<Value, StringId>) {
    return "INTEGER REFERENCES strings";
  } else if constexpr (std::is_integral_v<Value>) {
    return "INTEGER";
  } else {
    return std::is_floating_point_v<Value> ? "REAL" : "TEXT";
  }
}

template <typename Row>
std::string columns_of() {
  std::string columns;
  kTable<Row>.for_each_column([&](const auto& column) {
    using Value = std::remove_reference_t<decltype(column.of(std::declval<Row&>()))>;
    columns += fmt::format(",\n  {} {}", column.name, sql_type<Value>());
  });
  return columns;
}

/// Rows are stored by process, so that one rank can be read without the others.
template <typename Row>
void create_table(const sqlite::Database& database) {
  database.execute(
      fmt::format("CREATE TABLE {} (\n  process_id INTEGER REFERENCES processes,\n  id INTEGER{},\n  PRIMARY "
                  "KEY (process_id, id)\n) WITHOUT ROWID",
                  kTable<Row>.name, columns_of<Row>()));
}

constexpr const char* kViews = R"sql(
CREATE VIEW steps AS
SELECT p.rank, s.step, s.start_ns + p.clock_offset_ns AS start_ns, s.end_ns - s.start_ns AS duration_ns, s.steady,
  s.outcome, s.replays, s.loss_scale, s.loss, s.compute_ns, s.exposed_comm_ns, s.exposed_copy_ns, s.idle_ns,
  s.overlapped_ns
FROM merged_steps s JOIN processes p ON p.id = s.process_id;

CREATE VIEW collectives AS
SELECT p.rank, c.step, c.op, c.bytes, c.dtype, c.group_name, c.sequence, c.ranks, c.bucket, c.algorithm, c.protocol,
  c.device, c.launch_ns + p.clock_offset_ns AS launch_ns, c.start_ns + p.clock_offset_ns AS start_ns,
  c.end_ns - c.start_ns AS duration_ns, c.wait_ns, c.transfer_ns, c.match_id
FROM merged_collectives c JOIN processes p ON p.id = c.process_id;

CREATE VIEW updates AS
SELECT p.rank, u.step, u.attempt, u.scaler, u.outcome, u.count, u.scale, u.next_scale, u.loss, u.gradient_norm,
  u.clipped, u.norm_is_part
FROM update_records u JOIN processes p ON p.id = u.process_id;

CREATE VIEW overflows AS
SELECT p.rank, o.step, o.attempt, o.scaler
FROM overflow_records o JOIN processes p ON p.id = o.process_id;

CREATE VIEW origins AS
SELECT p.rank, o.step, o.attempt, o.scaler, o.module, o.pass, o.value, o.dtype, o.op, o.compiled, o.micro_batch
FROM origin_records o JOIN processes p ON p.id = o.process_id;

CREATE VIEW layers AS
SELECT p.rank, l.step, l.module, l.activation, l.gradient, l.elements, l.zeros, l.subnormal
FROM layer_records l JOIN processes p ON p.id = l.process_id;

CREATE VIEW ranges AS
SELECT p.rank, p.pid, r.thread, d.text AS domain, n.text AS name, r.kind, r.start_ns + p.clock_offset_ns AS start_ns,
  r.end_ns - r.start_ns AS duration_ns, r.open, r.value
FROM range_records r JOIN processes p ON p.id = r.process_id
  LEFT JOIN strings n ON n.id = r.name_id LEFT JOIN strings d ON d.id = r.domain_id;

CREATE VIEW marks AS
SELECT p.rank, p.pid, m.thread, d.text AS domain, n.text AS name, m.time_ns + p.clock_offset_ns AS time_ns, m.value
FROM mark_records m JOIN processes p ON p.id = m.process_id
  LEFT JOIN strings n ON n.id = m.name_id LEFT JOIN strings d ON d.id = m.domain_id;

CREATE VIEW kernels AS
SELECT p.rank, k.device, k.stream, n.text AS name, k.start_ns + p.clock_offset_ns AS start_ns,
  k.end_ns - k.start_ns AS duration_ns, k.graph, k.blocks, a.start_ns + p.clock_offset_ns AS launch_ns,
  (SELECT CASE WHEN s.host_start_ns <= a.start_ns THEN s.step END FROM merged_steps s
   WHERE s.process_id = k.process_id AND s.host_end_ns > a.start_ns ORDER BY s.host_end_ns LIMIT 1) AS step,
  coalesce(
    (SELECT t.text FROM range_records r JOIN strings t ON t.id = r.name_id
     WHERE r.process_id = k.process_id AND r.thread = a.thread AND r.start_ns <= a.start_ns AND r.end_ns > a.start_ns
     ORDER BY r.start_ns DESC, r.end_ns LIMIT 1),
    -- Autograd launches from a thread of its own, while the one that called it waits in its range.
    (SELECT CASE WHEN r.end_ns > a.start_ns THEN t.text END FROM range_records r CROSS JOIN strings t ON t.id = r.name_id
     WHERE r.process_id = k.process_id AND r.thread = b.thread AND r.start_ns <= a.start_ns AND t.text LIKE 'backward'
     ORDER BY r.start_ns DESC LIMIT 1)) AS range_name
FROM kernel_records k JOIN processes p ON p.id = k.process_id LEFT JOIN strings n ON n.id = k.name_id
  LEFT JOIN (SELECT process_id, min(thread) AS thread FROM range_records
             WHERE name_id IN (SELECT id FROM strings WHERE text LIKE 'backward') GROUP BY process_id) b
    ON b.process_id = k.process_id
  LEFT JOIN api_call_records a ON a.process_id = k.process_id AND a.id =
    (SELECT min(c.id) FROM api_call_records c INDEXED BY api_calls_by_correlation
     WHERE c.process_id = k.process_id AND c.correlation = k.correlation AND k.correlation <> 0);

CREATE VIEW copies AS
SELECT p.rank, c.device, c.stream, c.kind, c.bytes, c.start_ns + p.clock_offset_ns AS start_ns,
  c.end_ns - c.start_ns AS duration_ns
FROM copy_records c JOIN processes p ON p.id = c.process_id;

CREATE VIEW collective_totals AS
SELECT p.rank, t.step, t.purpose, t.count, t.bytes
FROM collective_total_records t JOIN processes p ON p.id = t.process_id;

CREATE VIEW settings AS
SELECT DISTINCT p.rank, s.scope, s.key, s.value
FROM setting_records s JOIN processes p ON p.id = s.process_id;

CREATE VIEW data_quality AS
SELECT note AS id, sum(count) AS count, min(message) AS message FROM quality_records GROUP BY note;
)sql";

}  // namespace

void create_tables(const sqlite::Database& database) {
  database.execute(
      fmt::format("PRAGMA application_id = {}; PRAGMA user_version = {}", kApplicationId, kFormatVersion));
  database.execute("CREATE TABLE strings (id INTEGER PRIMARY KEY, text TEXT NOT NULL)");
  database.execute(fmt::format("CREATE TABLE processes (\n  id INTEGER PRIMARY KEY,\n  rank INTEGER{}\n)",
                               columns_of<Process>()));
  for_each_record_kind([&]<typename Row>(const Row&) { create_table<Row>(database); });
  database.execute(fmt::format(
      "CREATE TABLE {} (\n  process_id INTEGER REFERENCES processes,\n  table_name TEXT,\n  column_count "
      "INTEGER,\n  row_count INTEGER,\n  digest INTEGER,\n  part INTEGER,\n  PRIMARY KEY (process_id, part, "
      "table_name)\n) WITHOUT "
      "ROWID",
      kDigestTable));
  database.execute(fmt::format(
      "CREATE TABLE {} (\n  process_id INTEGER REFERENCES processes,\n  part INTEGER,\n  first_step "
      "INTEGER,\n  "
      "end_step INTEGER,\n  is_detail INTEGER,\n  PRIMARY KEY (process_id, part)\n) WITHOUT ROWID",
      kPartsTable));
  create_table<MergedStep>(database);
  create_table<MergedCollective>(database);
  database.execute(kViews);
}

void create_indexes(const sqlite::Database& database) {
  database.execute(
      "CREATE INDEX IF NOT EXISTS api_calls_by_correlation ON api_call_records (process_id, correlation)");
  database.execute("CREATE INDEX IF NOT EXISTS steps_by_end ON merged_steps (process_id, host_end_ns)");
  // Only the view of kernels needs this, and it is the largest.
  if (database.integer("SELECT 1 FROM kernel_records LIMIT 1")) {
    database.execute(
        "CREATE INDEX IF NOT EXISTS ranges_by_thread ON range_records (process_id, thread, start_ns)");
  }
}

}  // namespace ampscope::store
