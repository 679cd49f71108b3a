#include <cstring>
#include <map>

#include "tracer/import/nvidia/foreign_tables.hpp"
#include "tracer/import/nvidia/torch_nvtx.hpp"
#include "tracer/import/readers.hpp"

namespace ampscope::import {
namespace {

std::string table(std::string_view kind) { return fmt::format("CUPTI_ACTIVITY_KIND_{}", kind); }

/// API calls keep 32 bits of a thread's id, and keep them signed.
ThreadId thread_of(std::int64_t id) { return static_cast<std::uint32_t>(id); }

/// nvprof stores only CUPTI's number for a call. These are the ones that launch or wait.
std::string runtime_call_name(std::int64_t id) {
  static const std::map<std::int64_t, const char*> kNames{{13, "cudaLaunch"},
                                                          {31, "cudaMemcpy"},
                                                          {41, "cudaMemcpyAsync"},
                                                          {49, "cudaMemset"},
                                                          {51, "cudaMemsetAsync"},
                                                          {131, "cudaStreamSynchronize"},
                                                          {137, "cudaEventSynchronize"},
                                                          {165, "cudaDeviceSynchronize"},
                                                          {211, "cudaLaunchKernel"}};
  const auto found = kNames.find(id);
  return found != kNames.end() ? found->second : fmt::format("runtime call {}", id);
}

class Reader {
 public:
  Reader(const Input& input, Sink& sink)
      : database_(sqlite::Database::read_only(input.path)),
        writer_(sink, input.process),
        strings_(database_, "StringTable", "_id_", writer_) {}

  void read() {
    read_gpu_work();
    for (const bool runtime : {true, false}) {
      for_each_row(database_, table(runtime ? "RUNTIME" : "DRIVER"),
                   {"start", "end", "threadId", "cbid", "correlationId", "processId"}, {},
                   [&](const Row& row) {
                     const std::string name = runtime ? runtime_call_name(row.integer(3))
                                                      : fmt::format("driver call {}", row.integer(3));
                     writer_.add(ApiCall{row.integer(0), row.integer(1), thread_of(row.integer(2)),
                                         writer_.intern(name), row.integer(4)});
                     writer_.process().pid = row.optional_integer(5);
                   });
    }
    read_markers();
    for_each_row(database_, table("DEVICE"), {"id", "name"}, {}, [&](const Row& row) {
      writer_.add(Device{static_cast<std::int32_t>(row.integer(0)), strings_.text(row.integer(1))});
    });
    take_rank_from_path(database_.path(), writer_);
    writer_.finish();
  }

 private:
  void read_gpu_work() {
    const auto device = [](const Row& row) { return static_cast<std::int32_t>(row.integer(2)); };
    for (const char* kind : {"CONCURRENT_KERNEL", "KERNEL"}) {
      for_each_row(
          database_, table(kind),
          {"start", "end", "deviceId", "streamId", "correlationId", "name", "gridX", "gridY", "gridZ"}, {},
          [&](const Row& row) {
            writer_.add(Kernel{row.integer(0),
                               row.integer(1),
                               device(row),
                               row.integer(3),
                               strings_.kernel_name(row.integer(5)),
                               row.integer(4),
                               {},
                               blocks_in(row, 6)});
          });
    }
    for (const std::string_view kind : {"MEMCPY", "MEMCPY2", "MEMSET"}) {
      for_each_row(database_, table(kind),
                   {"start", "end", "deviceId", "streamId", "correlationId", "bytes", "copyKind"}, {},
                   [&](const Row& row) {
                     writer_.add(Copy{row.integer(0), row.integer(1), device(row), row.integer(3),
                                      kind == "MEMSET" ? CopyKind::memset : copy_kind_of(row.integer(6)),
                                      row.optional_integer(5), row.integer(4)});
                   });
    }
  }

  struct Marker {
    Nanoseconds time = 0;
    ThreadId thread = 0;
    std::int64_t name = 0;
    std::int64_t domain = 0;
  };

  void send(const Marker& marker, std::optional<Nanoseconds> end, bool open = false) {
    const std::string text = strings_.text(marker.name);
    const std::string_view domain =
        marker.domain == 0 ? std::string_view() : writer_.strings()[strings_.name(marker.domain)];
    add_traced_nvtx_event(writer_, {.domain = domain,
                                    .text = text,
                                    .thread = marker.thread,
                                    .start = marker.time,
                                    .end = end,
                                    .open = open});
  }

  void read_markers() {
    enum Flags { kInstant = 1, kStart = 2, kEnd = 4 };
    std::map<std::int64_t, Marker> starts;
    std::map<std::int64_t, Nanoseconds> ends;
    Nanoseconds latest = 0;
    for_each_row(database_, table("MARKER"), {"flags", "timestamp", "id", "objectId", "name", "domain"}, {},
                 [&](const Row& row) {
                   // The object is a 32-bit process id and then the thread's id.
                   std::uint32_t thread = 0;
                   if (const std::string_view object = row.text(3); object.size() >= 8)
                     std::memcpy(&thread, object.data() + 4, sizeof thread);
                   const Marker marker{row.integer(1), thread, row.integer(4), row.integer(5)};
                   const std::int64_t id = row.integer(2);
                   latest = std::max(latest, marker.time);
                   if ((row.integer(0) & kInstant) != 0) send(marker, std::nullopt);
                   if ((row.integer(0) & kStart) != 0) starts[id] = marker;
                   if ((row.integer(0) & kEnd) != 0) ends[id] = marker.time;
                   if (starts.contains(id) && ends.contains(id))
                     send(starts.extract(id).mapped(), ends.extract(id).mapped());
                 });
    for (const auto& [id, marker] : starts) send(marker, latest, true);
    writer_.note("ranges_without_start", "ranges began before the capture did, and are left out",
                 std::ssize(ends));
  }

  sqlite::Database database_;
  ProcessWriter writer_;
  StringTable strings_;
};

}  // namespace

void read_nvprof(const Input& input, const ReadContext& context) { Reader(input, context.sink).read(); }

}  // namespace ampscope::import
