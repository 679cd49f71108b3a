#include <algorithm>
#include <cstring>
#include <filesystem>
#include <map>
#include <set>

#include "tracer/import/foreign_tables.hpp"
#include "tracer/import/readers.hpp"
#include "tracer/import/torch_nvtx.hpp"
#include "tracer/records/environment.hpp"
#include "tracer/records/nccl_nvtx.hpp"

namespace ampscope::import {
namespace {

constexpr std::string_view kKernels = "CUPTI_ACTIVITY_KIND_KERNEL";
constexpr std::string_view kGraphs = "CUPTI_ACTIVITY_KIND_GRAPH_TRACE";
constexpr std::string_view kCopies = "CUPTI_ACTIVITY_KIND_MEMCPY";
constexpr std::string_view kMemsets = "CUPTI_ACTIVITY_KIND_MEMSET";
constexpr std::string_view kCalls = "CUPTI_ACTIVITY_KIND_RUNTIME";
constexpr std::string_view kNvtx = "NVTX_EVENTS";

/// A global id packs the machine, the process and the thread, which takes the low 24 bits.
constexpr int kThreadBits = 24;
constexpr std::int64_t kIdMask = (std::int64_t{1} << kThreadBits) - 1;

enum NvtxEventType { kMark = 34, kThreadName = 39, kPushPop = 59, kStartEnd = 60, kDomainCreate = 75 };

/// Some exports give a table a version suffix.
std::string table_name(const sqlite::Database& database, std::string_view base) {
  for (const char* suffix : {"", "_V3", "_V2"}) {
    if (std::string name = std::string(base) + suffix; database.has_table(name)) return name;
  }
  return std::string(base);
}

/// The SQL for a row's process. Rows that name none all belong to process 0.
std::string process_of(const sqlite::Database& database, const std::string& table) {
  for (const char* column : {"globalPid", "globalTid"}) {
    if (database.has_column(table, column)) return fmt::format("coalesce({} >> {}, 0)", column, kThreadBits);
  }
  return "0";
}

class ProcessReader {
 public:
  ProcessReader(const std::string& path, const std::string& shown_path, std::int64_t process, bool alone,
                const ReadContext& context)
      : database_(sqlite::Database::read_only(path)),
        process_(process),
        alone_(alone),
        writer_(context.sink, {.source = shown_path, .format = "nsys", .pid = process & kIdMask}),
        strings_(database_, "StringIds", "id", writer_) {}

  void read(const std::function<void()>& third_done) {
    read_gpu_work();
    third_done();
    own_rows(kCalls, {"start", "end", "globalTid", "nameId", "correlationId"}, [this](const Row& row) {
      add(ApiCall{row.integer(0), row.integer(1), row.integer(2) & kIdMask, strings_.name(row.integer(3)),
                  row.integer(4)});
    });
    third_done();
    read_nvtx();
    read_description();
    writer_.finish();
  }

 private:
  void own_rows(std::string_view base, std::initializer_list<std::string_view> columns,
                const std::function<void(const Row&)>& take, std::string_view more = {}) {
    const std::string table = table_name(database_, base);
    for_each_row(database_, table, columns,
                 fmt::format("WHERE {} = {} {}", process_of(database_, table), process_, more), take);
  }

  template <typename Timed>
  void add(const Timed& record) {
    latest_ = std::max(latest_, record.end);
    writer_.add(record);
  }

  void read_gpu_work() {
    const auto device = [](const Row& row) { return static_cast<std::int32_t>(row.integer(2)); };
    own_rows(kKernels,
             {"start", "end", "deviceId", "streamId", "correlationId", "demangledName", "shortName",
              "graphId", "graphNodeId", "gridX", "gridY", "gridZ"},
             [&](const Row& row) {
               const bool in_graph = row.integer(7) != 0 || row.integer(8) != 0;
               const StringId name = strings_.kernel_name(row.integer(row.is_null(5) ? 6 : 5));
               add(Kernel{row.integer(0), row.integer(1), device(row), row.integer(3), name, row.integer(4),
                          in_graph ? std::optional(row.integer(7)) : std::nullopt, blocks_in(row, 9)});
             });
    own_rows(kGraphs, {"start", "end", "deviceId", "streamId", "correlationId", "graphId"},
             [&](const Row& row) {
               add(Kernel{row.integer(0), row.integer(1), device(row), row.integer(3),
                          writer_.intern("CUDA graph"), row.integer(4), row.integer(5)});
               writer_.note("graphs_traced_whole",
                            "CUDA graphs count as one compute kernel each, which hides any communication in "
                            "them. Record with --cuda-graph-trace=node");
             });
    for (const std::string_view table : {kCopies, kMemsets}) {
      own_rows(table, {"start", "end", "deviceId", "streamId", "correlationId", "bytes", "copyKind"},
               [&](const Row& row) {
                 add(Copy{row.integer(0), row.integer(1), device(row), row.integer(3),
                          table == kMemsets ? CopyKind::memset : copy_kind_of(row.integer(6)),
                          row.optional_integer(5), row.integer(4)});
               });
    }
  }

  std::string text_of(const Row& row, int text, int text_id) {
    return row.is_null(text) && !row.is_null(text_id) ? strings_.text(row.integer(text_id))
                                                      : std::string(row.text(text));
  }

  /// A blob is the number of payloads, then the schema, size and offset of each, and then their bytes.
  PayloadFields payload_fields(std::int64_t domain, std::string_view blob) const {
    PayloadFields fields;
    std::uint64_t count = 0;
    struct {
      std::int64_t schema;
      std::uint64_t size;
      std::uint64_t offset;
    } entry{};
    if (blob.size() >= sizeof count) std::memcpy(&count, blob.data(), sizeof count);
    for (std::size_t at = sizeof count; count > 0 && at + sizeof entry <= blob.size();
         --count, at += sizeof entry) {
      std::memcpy(&entry, &blob[at], sizeof entry);
      const auto schema = schemas_.find({domain, entry.schema});
      if (schema != schemas_.end() && entry.offset <= blob.size())
        decode_payload(schema->second, blob.substr(entry.offset, entry.size), fields);
    }
    return fields;
  }

  void read_nvtx() {
    std::map<std::int64_t, std::string> domains;
    std::map<std::pair<std::int64_t, std::int64_t>, std::map<std::int64_t, PayloadEntry>> entries;
    own_rows(kNvtx, {"eventType", "domainId", "text", "textId", "start", "end"}, [&](const Row& row) {
      if (row.integer(0) == kDomainCreate) domains[row.integer(1)] = text_of(row, 2, 3);
      latest_ = std::max({latest_, row.integer(4), row.integer(5)});
    });
    for_each_row(database_, "NVTX_PAYLOAD_SCHEMA_ENTRIES",
                 {"domainId", "schemaId", "idx", "name", "type", "offset", "flags"}, {}, [&](const Row& row) {
                   const auto number = [&row](int column) {
                     return static_cast<std::uint64_t>(row.integer(column));
                   };
                   entries[{row.integer(0), row.integer(1)}][row.integer(2)] = {
                       std::string(row.text(3)), number(4), number(5), number(6)};
                 });
    for (const auto& [key, by_index] : entries) {
      for (const auto& [index, entry] : by_index) schemas_[key].push_back(entry);
    }

    // Rows are not always in order, and NCCL's groups need it.
    std::vector<std::tuple<NvtxEvent, std::string, PayloadFields>> from_nccl;
    own_rows(kNvtx,
             {"eventType", "domainId", "text", "textId", "start", "end", "globalTid", "binaryData",
              "int64Value", "uint64Value", "doubleValue", "int32Value", "uint32Value", "floatValue"},
             [&](const Row& row) {
               const std::int64_t type = row.integer(0);
               const std::string text = text_of(row, 2, 3);
               NvtxEvent event{.domain = domains[row.integer(1)],
                               .text = text,
                               .thread = row.integer(6) & kIdMask,
                               .start = row.integer(4)};
               if (type == kThreadName) writer_.add(ThreadName{event.thread, text});
               if (type != kMark && type != kPushPop && type != kStartEnd) return;
               // A trimmed export may have lost the row that names the domain.
               if (event.domain.empty() && row.integer(1) != 0 && text.starts_with("nccl"))
                 event.domain = kNcclDomain;
               if (type != kMark) {
                 event.open = row.is_null(5);
                 event.end = event.open ? latest_ : row.integer(5);
               }
               for (int column = 8; column < 14 && !event.value; ++column) {
                 if (!row.is_null(column)) event.value = row.real(column);
               }
               add_traced_nvtx_event(writer_, event);
               if (event.domain == kNcclDomain)
                 from_nccl.emplace_back(event, text, payload_fields(row.integer(1), row.text(7)));
             });
    std::ranges::stable_sort(from_nccl, {}, [](const auto& each) { return std::get<0>(each).start; });
    NcclRanges nccl(writer_);
    for (auto& [event, text, fields] : from_nccl) {
      event.text = text;
      nccl.add(event, fields);
    }
    nccl.finish();
  }

  void add_variable(std::string_view assignment) {
    const std::size_t equals = assignment.find('=');
    if (equals == std::string_view::npos) return;
    const std::string_view name = assignment.substr(0, equals);
    std::string_view value = assignment.substr(equals + 1);
    if (value.size() >= 2 && value.starts_with('"') && value.ends_with('"'))
      value = value.substr(1, value.size() - 2);
    // The environment is that of the command that nsys started, so its rank is no child's.
    if (alone_ || std::ranges::find(kLaunchers, name, &LauncherVariables::rank) == kLaunchers.end())
      writer_.add_environment(name, value);
  }

  void read_description() {
    Process& process = writer_.process();
    if (alone_) take_rank_from_path(process.source, writer_);
    constexpr Nanoseconds kEpochTimes = 1'000'000'000'000'000'000;
    for_each_row(database_, "TARGET_INFO_SESSION_START_TIME", {"utcEpochNs"}, "LIMIT 1", [&](const Row& row) {
      if (latest_ < kEpochTimes) process.clock_offset = row.integer(0);
    });
    for_each_row(database_, "TARGET_INFO_SYSTEM_ENV", {"name", "value"}, {}, [&](const Row& row) {
      if (row.text(0) == "Hostname") process.host = row.text(1);
      if (row.text(0) != "DeviceEnvironment") return;
      for (std::string_view rest = row.text(1); !rest.empty();) {
        const std::size_t end = std::min(rest.find(';'), rest.size());
        add_variable(rest.substr(0, end));
        rest.remove_prefix(std::min(end + 1, rest.size()));
      }
    });
    for_each_row(database_, "META_DATA_CAPTURE", {"name", "value"}, {}, [&](const Row& row) {
      if (row.text(0).ends_with("ENVIRONMENT_VARIABLE")) add_variable(row.text(1));
    });
    own_rows("PROCESSES", {"name"}, [&](const Row& row) { process.command = row.text(0); });

    // Kernels name a device by the process's own ordinal, which CUDA_VISIBLE_DEVICES may have changed.
    std::map<std::int64_t, std::int64_t> ordinals;
    for_each_row(database_, "TARGET_INFO_CUDA_DEVICE", {"gpuId", "cudaId", "pid"}, {}, [&](const Row& row) {
      if (row.integer(2) == process.pid) ordinals[row.integer(0)] = row.integer(1);
    });
    for_each_row(database_, "TARGET_INFO_GPU", {"id", "name", "uuid"}, {}, [&](const Row& row) {
      if (!ordinals.empty() && !ordinals.contains(row.integer(0))) return;
      const std::int64_t ordinal = ordinals.empty() ? row.integer(0) : ordinals[row.integer(0)];
      writer_.add(
          Device{static_cast<std::int32_t>(ordinal), std::string(row.text(1)), std::string(row.text(2))});
    });
  }

  sqlite::Database database_;
  std::int64_t process_;
  bool alone_;
  ProcessWriter writer_;
  StringTable strings_;
  std::map<std::pair<std::int64_t, std::int64_t>, PayloadSchema> schemas_;
  Nanoseconds latest_ = 0;
};

}  // namespace

std::vector<Source> open_nsys(const std::string& path, const std::string& shown_path) {
  const auto database = sqlite::Database::read_only(path);
  std::set<std::int64_t> processes;
  std::set<std::int64_t> on_gpu;
  for (const std::string_view base : {kKernels, kGraphs, kCopies, kCalls, kNvtx}) {
    const std::string table = table_name(database, base);
    if (!database.has_table(table)) continue;
    for (Row row(database, fmt::format("SELECT DISTINCT {} FROM {}", process_of(database, table), table));
         row.next();)
      processes.insert(row.integer(0));
    if (base == kGraphs || base == kKernels) on_gpu = processes;
  }
  constexpr std::size_t kMostProcesses = 4096;
  if (processes.size() > kMostProcesses)
    throw InputError(shown_path, "names over 4096 processes, so it is probably damaged. Export it again.");
  if (processes.empty()) processes.insert(0);
  // A rank's data loaders may emit NVTX too. The file's name and environment are still that rank's.
  const std::set<std::int64_t>& ranks = on_gpu.empty() ? processes : on_gpu;

  std::vector<Source> sources;
  const std::uint64_t bytes = std::filesystem::file_size(path) / processes.size();
  for (const std::int64_t process : processes) {
    const bool alone = ranks.size() == 1 && ranks.contains(process);
    sources.push_back({shown_path, bytes, [=](const ReadContext& context) {
                         ProcessReader(path, shown_path, process, alone, context).read([&] {
                           context.progress(bytes / 3);
                         });
                       }});
  }
  return sources;
}

}  // namespace ampscope::import
