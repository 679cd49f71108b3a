#include <algorithm>
#include <cstring>
#include <filesystem>
#include <map>
#include <set>

#include "tracer/import/framework_marks.hpp"
#include "tracer/import/nvidia/foreign_tables.hpp"
#include "tracer/import/nvidia/nsys_rows.hpp"
#include "tracer/import/nvidia/torch_nvtx.hpp"
#include "tracer/import/readers.hpp"
#include "tracer/records/environment.hpp"
#include "tracer/records/nccl_nvtx.hpp"
#include "tracer/sqlite/connection_pool.hpp"

namespace ampscope::import {
namespace {

constexpr std::string_view kKernels = "CUPTI_ACTIVITY_KIND_KERNEL";
constexpr std::string_view kGraphs = "CUPTI_ACTIVITY_KIND_GRAPH_TRACE";
constexpr std::string_view kCopies = "CUPTI_ACTIVITY_KIND_MEMCPY";
constexpr std::string_view kMemsets = "CUPTI_ACTIVITY_KIND_MEMSET";
constexpr std::string_view kCalls = "CUPTI_ACTIVITY_KIND_RUNTIME";
constexpr std::string_view kNvtx = "NVTX_EVENTS";
constexpr std::string_view kProcesses = "PROCESSES";

constexpr std::int64_t kIdMask = (std::int64_t{1} << kThreadBits) - 1;

enum NvtxEventType { kMark = 34, kThreadName = 39, kPushPop = 59, kStartEnd = 60, kDomainCreate = 75 };

using Tables = std::map<std::string_view, RowsByProcess>;

/// A connection to an export, with what the file says of all its processes.
class Export {
 public:
  explicit Export(const std::string& path) : database(sqlite::Database::read_only(path)) {
    read_schemas();
    read_session();
    for_each_row(database, "TARGET_INFO_CUDA_DEVICE", {"gpuId", "cudaId", "pid"}, {},
                 [&](const Row& row) { ordinals[row.integer(2)][row.integer(0)] = row.integer(1); });
    for_each_row(database, "TARGET_INFO_GPU", {"id", "name", "uuid"}, {}, [&](const Row& row) {
      gpus.push_back(
          {static_cast<std::int32_t>(row.integer(0)), std::string(row.text(1)), std::string(row.text(2))});
    });
  }

  sqlite::Database database;
  std::map<std::pair<std::int64_t, std::int64_t>, PayloadSchema> schemas;  ///< By domain and id.
  Nanoseconds session_start = 0;
  std::string host;
  std::map<std::string, std::string> variables;  ///< Of the command that nsys started.
  std::vector<Device> gpus;
  /// By process id and GPU. Kernels name a device by the process's own ordinal, which CUDA_VISIBLE_DEVICES
  /// may have changed.
  std::map<std::int64_t, std::map<std::int64_t, std::int64_t>> ordinals;

 private:
  void read_schemas() {
    std::map<std::pair<std::int64_t, std::int64_t>, std::map<std::int64_t, PayloadEntry>> entries;
    for_each_row(database, "NVTX_PAYLOAD_SCHEMA_ENTRIES",
                 {"domainId", "schemaId", "idx", "name", "type", "offset", "flags"}, {}, [&](const Row& row) {
                   const auto number = [&row](int column) {
                     return static_cast<std::uint64_t>(row.integer(column));
                   };
                   entries[{row.integer(0), row.integer(1)}][row.integer(2)] = {
                       std::string(row.text(3)), number(4), number(5), number(6)};
                 });
    for (const auto& [key, by_index] : entries) {
      for (const auto& [index, entry] : by_index) schemas[key].push_back(entry);
    }
  }

  void read_session() {
    for_each_row(database, "TARGET_INFO_SESSION_START_TIME", {"utcEpochNs"}, "LIMIT 1",
                 [&](const Row& row) { session_start = row.integer(0); });
    for_each_row(database, "TARGET_INFO_SYSTEM_ENV", {"name", "value"}, {}, [&](const Row& row) {
      if (row.text(0) == "Hostname") host = row.text(1);
      if (row.text(0) != "DeviceEnvironment") return;
      for (std::string_view rest = row.text(1); !rest.empty();) {
        const std::size_t end = std::min(rest.find(';'), rest.size());
        add_variable(rest.substr(0, end));
        rest.remove_prefix(std::min(end + 1, rest.size()));
      }
    });
    for_each_row(database, "META_DATA_CAPTURE", {"name", "value"}, {}, [&](const Row& row) {
      if (row.text(0).ends_with("ENVIRONMENT_VARIABLE")) add_variable(row.text(1));
    });
  }

  void add_variable(std::string_view assignment) {
    const std::size_t equals = assignment.find('=');
    if (equals == std::string_view::npos) return;
    std::string_view value = assignment.substr(equals + 1);
    if (value.size() >= 2 && value.starts_with('"') && value.ends_with('"'))
      value = value.substr(1, value.size() - 2);
    variables[std::string(assignment.substr(0, equals))] = value;
  }
};

/// One process of an export.
struct Part {
  std::shared_ptr<const Tables> tables;
  Process blank;
  std::int64_t global_id = 0;
  bool is_only_rank = false;
};

class ProcessReader {
 public:
  ProcessReader(const Export& file, const Part& part, Sink& sink)
      : file_(file),
        part_(part),
        writer_(sink, part.blank),
        strings_(file.database, "StringIds", "id", writer_) {}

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
  void own_rows(std::string_view table, std::initializer_list<std::string_view> columns,
                const std::function<void(const Row&)>& take) {
    part_.tables->at(table).for_each_row(file_.database, part_.global_id, columns, take);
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
      const auto schema = file_.schemas.find({domain, entry.schema});
      if (schema != file_.schemas.end() && entry.offset <= blob.size())
        decode_payload(schema->second, blob.substr(entry.offset, entry.size), fields);
    }
    return fields;
  }

  void read_nvtx() {
    std::map<std::int64_t, std::string> domains;
    own_rows(kNvtx, {"eventType", "domainId", "text", "textId", "start", "end"}, [&](const Row& row) {
      if (row.integer(0) == kDomainCreate) domains[row.integer(1)] = text_of(row, 2, 3);
      latest_ = std::max({latest_, row.integer(4), row.integer(5)});
    });

    FrameworkMarks marks(writer_);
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
               if (event.end) marks.add(without_counters(text), event.thread, event.start, *event.end);
               if (event.domain == kNcclDomain)
                 from_nccl.emplace_back(event, text, payload_fields(row.integer(1), row.text(7)));
             });
    std::ranges::stable_sort(from_nccl, {}, [](const auto& each) { return std::get<0>(each).start; });
    marks.finish();
    NcclRanges nccl(writer_, [&marks](CollectiveCall& call) { marks.label(call, call.thread, call.start); });
    for (auto& [event, text, fields] : from_nccl) {
      event.text = text;
      nccl.add(event, fields);
    }
    nccl.finish();
  }

  void read_description() {
    Process& process = writer_.process();
    process.pid = part_.global_id & kIdMask;
    process.host = file_.host;
    if (part_.is_only_rank) take_rank_from_path(process.source, writer_);
    constexpr Nanoseconds kEpochTimes = 1'000'000'000'000'000'000;
    if (latest_ < kEpochTimes) process.clock_offset = file_.session_start;
    for (const auto& [name, value] : file_.variables) {
      // The environment is that of the command that nsys started, so its rank is no child's.
      if (part_.is_only_rank ||
          std::ranges::find(kLaunchers, name, &LauncherVariables::rank) == kLaunchers.end())
        writer_.add_environment(name, value);
    }
    own_rows(kProcesses, {"name"}, [&](const Row& row) { process.command = row.text(0); });

    const auto ordinals = file_.ordinals.find(part_.global_id & kIdMask);
    for (Device gpu : file_.gpus) {
      if (ordinals != file_.ordinals.end()) {
        const auto own = ordinals->second.find(gpu.device);
        if (own == ordinals->second.end()) continue;
        gpu.device = static_cast<std::int32_t>(own->second);
      }
      writer_.add(gpu);
    }
  }

  const Export& file_;
  const Part& part_;
  ProcessWriter writer_;
  StringTable strings_;
  Nanoseconds latest_ = 0;
};

std::set<std::int64_t> processes_in(const Tables& tables, std::initializer_list<std::string_view> names) {
  std::set<std::int64_t> processes;
  for (const std::string_view name : names) {
    for (const std::int64_t process : tables.at(name).processes()) processes.insert(process);
  }
  return processes;
}

}  // namespace

std::vector<Source> open_nsys(const Input& input) {
  const auto database = sqlite::Database::read_only(input.path);
  const auto tables = std::make_shared<Tables>();
  for (const std::string_view name : {kKernels, kGraphs, kCopies, kMemsets, kCalls, kNvtx, kProcesses}) {
    if (tables->try_emplace(name, database, name).first->second.processes().size() >
        RowsByProcess::kMostProcesses) {
      throw InputError(input.process.source,
                       "names over 65,536 processes, so it is probably damaged. Export it again.");
    }
  }
  std::set<std::int64_t> processes = processes_in(*tables, {kKernels, kGraphs, kCopies, kCalls, kNvtx});
  if (processes.empty()) processes.insert(0);
  // A rank's data loaders may emit NVTX too. The file's name and environment are still that rank's.
  const std::set<std::int64_t> on_gpu = processes_in(*tables, {kKernels, kGraphs});
  const std::set<std::int64_t>& ranks = on_gpu.empty() ? processes : on_gpu;

  const auto pool = std::make_shared<sqlite::ConnectionPool<Export>>(input.path, processes.size());
  const std::uint64_t bytes = std::filesystem::file_size(input.path) / processes.size();
  std::vector<Source> sources;
  for (const std::int64_t process : processes) {
    const Part part{tables, input.process, process, ranks.size() == 1 && ranks.contains(process)};
    sources.push_back({input.process.source, bytes, [pool, part, bytes](const ReadContext& context) {
                         pool->read_source([&](const Export& file) {
                           ProcessReader(file, part, context.sink).read([&] { context.progress(bytes / 3); });
                         });
                       }});
  }
  return sources;
}

}  // namespace ampscope::import
