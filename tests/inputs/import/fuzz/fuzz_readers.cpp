// libFuzzer's way into each reader, and on through the analyzers and the JSON report. `run.py` starts it.
//
//   fuzz_readers --reader=NAME --scratch=FOLDER [--base=SAMPLE] CORPUS
//
// For the text formats and the spool, the input is the file. For a database it is a list of edits to the
// sample: random bytes would stop in SQLite, short of our code.
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <fuzzer/FuzzedDataProvider.h>

#include <filesystem>
#include <fstream>
#include <map>
#include <sstream>

#include "analyzers/cross_rank/collector.hpp"
#include "analyzers/diagnosis/report.hpp"
#include "reports/documents.hpp"
#include "tracer/import/formats.hpp"
#include "tracer/import/io/archives.hpp"
#include "tracer/import/kineto/profiler_cycles.hpp"
#include "tracer/spool/reader.hpp"
#include "tracer/sqlite/sqlite.hpp"
#include "tracer/store/database_reader.hpp"

namespace ampscope {
namespace {

namespace fs = std::filesystem;

std::string& option(const std::string& name) {
  static std::map<std::string, std::string> options;
  return options[name];
}

struct Column {
  std::string table;
  std::string name;
};

std::vector<Column> columns_of(const std::string& path) {
  const auto database = sqlite::Database::read_only(path);
  std::vector<Column> columns;
  for (sqlite::Statement row(database,
                             "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c "
                             "WHERE t.type = 'table'");
       row.next();)
    columns.push_back({std::string(row.text(0)), std::string(row.text(1))});
  return columns;
}

std::string sql_value(FuzzedDataProvider& input, const Column& column) {
  switch (input.ConsumeIntegralInRange(0, 6)) {
    case 0:
      return "NULL";
    case 1:
      return std::to_string(input.ConsumeIntegral<std::int8_t>());
    case 2:
      return std::to_string(input.ConsumeIntegral<std::int64_t>());
    case 3:
      return fmt::format("[{}] + {}", column.name, input.ConsumeIntegral<std::int32_t>());
    case 4:
      return input.PickValueInArray({"9223372036854775807", "-9223372036854775808", "2147483647",
                                     "-2147483648", "1e999", "1e-320", "3000000000000000000"});
    case 5:
      return fmt::format("(SELECT [{}] FROM [{}] LIMIT 1 OFFSET {})", column.name, column.table,
                         input.ConsumeIntegralInRange(0, 15));
    default:
      return fmt::format(
          "x'{:02x}'",
          fmt::join(input.ConsumeBytes<std::uint8_t>(input.ConsumeIntegral<std::uint8_t>()), ""));
  }
}

void write_edited_database(const std::string& path, FuzzedDataProvider input) {
  static const std::vector<Column> kColumns = columns_of(option("base"));
  fs::copy_file(option("base"), path, fs::copy_options::overwrite_existing);
  const auto database = sqlite::Database::create(path, path);
  database.execute("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF");
  while (input.remaining_bytes() > 0) {
    const Column& column = kColumns[input.ConsumeIntegralInRange<std::size_t>(0, kColumns.size() - 1)];
    const int every = input.ConsumeIntegralInRange(1, 16);
    const int first = input.ConsumeIntegralInRange(0, every - 1);
    const std::string sql = fmt::format("UPDATE OR IGNORE [{}] SET [{}] = {} WHERE rowid % {} = {};",
                                        column.table, column.name, sql_value(input, column), every, first);
    if (!option("show").empty()) fmt::print(stderr, "{}\n", sql);
    database.execute(sql);
  }
}

std::vector<Source> open_archive(const std::string& path) {
  const std::string target = option("scratch") + "/unpacked";
  fs::remove_all(target);
  import::Allowance allowance{.bytes = 1 << 22, .entries = 100};
  import::unpack(path, target, allowance, [&target](const std::string& made) {
    if (!fs::path(made).lexically_normal().string().starts_with(target)) std::abort();
  });
  return {};
}

/// A form feed parts the input into the files of one process.
std::vector<Source> open_as_cycles(std::string_view text) {
  std::vector<import::Input> files;
  for (std::size_t at = 0, end = 0; at < text.size() && files.size() < 4; at = end + 1) {
    end = std::min(text.find('\f', at), text.size());
    const std::string path = fmt::format("{}/cycle-{}", option("scratch"), files.size());
    std::ofstream(path, std::ios::binary) << text.substr(at, end - at);
    files.push_back(import::format_named("kineto").input(path, path));
  }
  return import::open_cycles(files);
}

std::vector<Source> open_input(const std::uint8_t* data, std::size_t size) {
  const std::string& reader = option("reader");
  const std::string path = option("scratch") + "/1-1.events";
  if (!option("base").empty()) {
    write_edited_database(path, {data, size});
  } else {
    std::ofstream(path, std::ios::binary)
        .write(reinterpret_cast<const char*>(data), static_cast<std::streamsize>(size));
  }
  if (reader == "spool") return open_spool(option("scratch"));
  if (reader == "database") return store::open_database(path);
  import::recognise(path, import::outside_formats());
  if (reader == "archive") return open_archive(path);
  if (reader == "cycles") return open_as_cycles({reinterpret_cast<const char*>(data), size});
  return import::format_named(reader).open(path);
}

}  // namespace
}  // namespace ampscope

// NOLINTBEGIN(readability-identifier-naming,readability-non-const-parameter)
extern "C" int LLVMFuzzerInitialize(int* count, char*** words) {
  for (int index = 1; index < *count; ++index) {
    const std::string word = (*words)[index];
    const std::size_t equals = word.find('=');
    if (word.starts_with("--")) ampscope::option(word.substr(2, equals - 2)) = word.substr(equals + 1);
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) try {
  using namespace ampscope;
  Collector collector;
  for (const Source& source : open_input(data, size)) source.read({collector});
  std::ostringstream out;
  reports::document_of(analyze(collector.take_run(), {})).write_json(out);
  return 0;
} catch (const ampscope::InputError&) {
  return 0;
}
// NOLINTEND(readability-identifier-naming,readability-non-const-parameter)
