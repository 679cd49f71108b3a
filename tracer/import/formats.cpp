#include "tracer/import/formats.hpp"

#include <algorithm>
#include <filesystem>
#include <stdexcept>

#include "tracer/import/foreign_formats.hpp"
#include "tracer/import/io/archives.hpp"
#include "tracer/import/io/json_scanning.hpp"
#include "tracer/import/kineto/profiler_cycles.hpp"
#include "tracer/import/readers.hpp"
#include "tracer/records/text.hpp"
#include "tracer/sqlite/sqlite.hpp"

namespace ampscope::import {
namespace {

using namespace std::string_view_literals;

bool has_any_table(const Probe& file, std::initializer_list<std::string_view> tables) {
  if (!sqlite::has_signature(file.head)) return false;
  const auto database = sqlite::Database::read_only(file.path);
  return std::ranges::any_of(tables, [&](std::string_view table) { return database.has_table(table); });
}

bool is_nvprof_database(const Probe& file) { return has_any_table(file, {"StringTable"}); }

bool is_nsys_database(const Probe& file) {
  return has_any_table(file, {"StringIds", "NVTX_EVENTS", "CUPTI_ACTIVITY_KIND_KERNEL", "META_DATA_EXPORT",
                              "EXPORT_META_DATA"});
}

bool is_trace_json(const Probe& file) {
  const std::string_view head = file.head;
  const std::size_t first = skip_space(head, 0);
  const std::string_view rest = head.substr(std::min(skip_space(head, first + 1), head.size()));
  if (head.substr(first).starts_with('[')) return rest.starts_with('{') && contains(head, "\"ph\"");
  const auto keys = {"\"traceEvents\""sv, "\"schemaVersion\""sv, "\"deviceProperties\""sv,
                     "\"distributedInfo\""sv, "\"baseTimeNanoseconds\""sv};
  return head.substr(first).starts_with('{') &&
         std::ranges::any_of(keys, [head](auto key) { return contains(head, key); });
}

template <void (*kRead)(const Input&, const ReadContext&)>
std::vector<Source> as_one_source(const Input& input) {
  return {{input.process.source, std::filesystem::file_size(input.path),
           [input](const ReadContext& context) { kRead(input, context); }}};
}

constexpr Capabilities kTrace{.times = true, .outcomes = true, .liveness = false};
constexpr Capabilities kBenchmark{.times = false, .outcomes = false, .liveness = false};
constexpr Capabilities kQueues{.times = false, .outcomes = false, .liveness = false};
constexpr Capabilities kLog{.times = false, .outcomes = true, .liveness = false};

constexpr Format kFormats[] = {
    {.name = "kineto",
     .shows = kTrace,
     .matches_file = is_trace_json,
     .open_input = [](const Input& input) { return open_cycles({input}); }},
    {.name = "nvprof",
     .shows = kTrace,
     .matches_file = is_nvprof_database,
     .open_input = as_one_source<read_nvprof>},
    {.name = "nsys", .shows = kTrace, .matches_file = is_nsys_database, .open_input = open_nsys},
    {.name = "memory-snapshot",
     .shows = kQueues,
     .matches_file = is_memory_snapshot,
     .open_input = as_one_source<read_memory_snapshot>},
    {.name = "flight-recorder",
     .shows = kQueues,
     .matches_file = is_flight_recorder_dump,
     .open_input = as_one_source<read_flight_recorder_dump>},
    {.name = "nccl-tests-json",
     .shows = kBenchmark,
     .matches_file = is_nccl_tests_json,
     .open_input = as_one_source<read_nccl_tests_json>},
    {.name = "trainer-state",
     .shows = kLog,
     .matches_file = is_trainer_state,
     .open_input = as_one_source<read_trainer_state>},
    {.name = "tensorboard",
     .shows = kLog,
     .matches_file = is_tensorboard_events,
     .open_input = as_one_source<read_tensorboard_events>},
    {.name = "nccl-tests", .shows = kBenchmark, .open_input = as_one_source<read_nccl_tests>},
    {.name = "log", .shows = kLog, .open_input = as_one_source<read_training_log>},
};

// Each of these gives the cause and the way out, or null if it sees no obstacle.

const char* why_no_format_is_tried(const Probe& file, const ByteStream& stream) {
  const std::string_view head = file.head;
  if (skip_space(head, 0) == head.size() && head.size() < std::size_t{1} << 15) {
    return stream.was_cut_off() ? "is a gzip file that is cut off before its data. Copy it again."
                                : "is empty. Check that the job finished writing it.";
  }
  return why_known_and_unread(head);
}

bool is_text_between_nuls(std::string_view head) {
  const auto controls = std::ranges::count_if(
      head, [](char c) { return c > 0 && c < ' ' && !contains("\t\n\r\x1b", std::string_view(&c, 1)); });
  return 100 * controls < std::ssize(head);
}

const char* why_it_is_no_text(std::string_view head) {
  if (sqlite::has_signature(head)) {
    return "is an SQLite database, but not one from ampscope, nsys or nvprof. If it should be, it is "
           "damaged: "
           "copy it again.";
  }
  for (const auto signature :
       {"PK\x03\x04"sv, "\x28\xb5\x2f\xfd"sv, "\xfd\x37zXZ"sv, "BZh"sv, "\x1f\x8b"sv}) {
    if (head.starts_with(signature))
      return "begins as an archive or a compressed file, but is cut off or damaged. Copy it again.";
  }
  // A log may have NULs, where it was truncated while open. A checkpoint is not worth reading to its end.
  if (contains(head.substr(0, 512), "\0"sv) && !is_text_between_nuls(head)) {
    return "is in no format that ampscope reads. It reads its own databases and spools, PyTorch profiler "
           "JSON, nsys and nvprof files, training logs, nccl-tests output, TensorBoard's events, flight "
           "recorder dumps and memory snapshots.";
  }
  return nullptr;
}

const char* why_no_line_is_claimed(std::string_view head) {
  if (head.substr(skip_space(head, 0)).starts_with('{')) {
    return "is JSON, but not a PyTorch profiler trace: it has no traceEvents. Give the file that "
           "export_chrome_trace wrote.";
  }
  if (contains(head, " NCCL INFO ")) {
    return "is an NCCL_DEBUG log that does not show how NCCL connected. Pass all of it, from a run with "
           "NCCL_DEBUG=INFO and without NCCL_DEBUG_SUBSYS.";
  }
  return "is text with no line from a training job: no step with its loss, no overflow, no traceback and no "
         "scheduler's message. PyTorch's own GradScaler logs nothing, so a quiet log does not show "
         "that no step was skipped: run the job under `ampscope record`.";
}

/// A report speaks of steps and losses and quotes errors, as a log does.
bool is_own_report(std::string_view head) {
  const std::string_view start = head.substr(0, 1024);
  if (start.starts_with("<!DOCTYPE html>")) return contains(head, "<title>ampscope ");
  if (start.starts_with('{')) return start.substr(skip_space(start, 1)).starts_with("\"schema_version\"");
  std::string_view title = start.substr(start.starts_with("# ") ? 2 : 0);
  title = title.substr(0, title.find_first_of(":\n"));
  return title.starts_with("ampscope ") && std::ranges::count(title, ' ') == 1;
}

Recognition recognise_text(const Probe& file) {
  if (is_own_report(file.head))
    return {.why_foreign = "is a report that ampscope wrote. Pass the files that it was made from."};
  if (const char* const why = why_it_is_no_text(file.head)) return {.why_foreign = why};
  Recognition found;
  if (has_nccl_tests_lines(file.path)) found.formats.push_back(&format_named("nccl-tests"));
  const Evidence evidence = evidence_of_a_job(file.path);
  if (evidence == Evidence::training || (evidence == Evidence::events && found.formats.empty()))
    found.formats.push_back(&format_named("log"));
  if (found.formats.empty())
    found = {.why_foreign = why_no_line_is_claimed(file.head), .is_plain_text = true};
  return found;
}

Recognition recognise_head(const Probe& file, const ByteStream& stream, std::span<const Format> formats) {
  if (const char* const why = why_no_format_is_tried(file, stream))
    return {.why_foreign = why,
            .is_plain_text = skip_space(file.head, 0) == file.head.size() && !stream.was_cut_off()};
  // SQLite and nsys open files themselves. Other readers inflate as they go.
  if (stream.is_compressed() && (is_nsys_report(file) || sqlite::has_signature(file.head)))
    return {.is_packed = true};
  for (const Format& format : formats) {
    if (format.matches_file != nullptr && format.matches_file(file)) return {{&format}};
  }
  if (is_packed(file.path)) return {.is_packed = true};
  Recognition text = recognise_text(file);
  if (text.formats.empty() && file.head.starts_with(std::string(512, '\0')))
    text.why_foreign =
        "begins with zeros, so it is damaged or in no format that ampscope reads. Copy it again.";
  return text;
}

}  // namespace

std::span<const Format> outside_formats() { return kFormats; }

const Format& format_named(std::string_view name) {
  const auto* const found = std::ranges::find(kFormats, name, &Format::name);
  if (found == std::end(kFormats)) throw std::out_of_range("no format is named " + std::string(name));
  return *found;
}

bool is_nsys_report(const Probe& file) { return file.head.starts_with("NVIDIA Tegra Profiler Report"); }

Recognition recognise(const std::string& path, std::span<const Format> formats) {
  ByteStream stream(path);
  Probe file{path};
  stream.append_to(file.head, std::size_t{1} << 16);
  Recognition found = recognise_head(file, stream, formats);
  // A byte-order mark makes the head a little shorter.
  found.head_digest =
      std::hash<std::string_view>()(std::string_view(file.head).substr(0, std::size_t{1} << 14));
  return found;
}

}  // namespace ampscope::import
