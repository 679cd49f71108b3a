#include "tracer/import/formats.hpp"

#include <algorithm>
#include <filesystem>

#include "tracer/import/json_scanning.hpp"
#include "tracer/import/readers.hpp"
#include "tracer/records/text.hpp"
#include "tracer/sqlite/sqlite.hpp"

namespace ampscope::import {
namespace {

using namespace std::string_view_literals;

Recognition foreign(std::string why) { return {Format::foreign, std::move(why)}; }

Recognition recognise_database(const std::string& path) {
  const auto database = sqlite::Database::read_only(path);
  if (database.has_table("StringTable")) return {Format::nvprof};
  for (const char* table :
       {"StringIds", "NVTX_EVENTS", "CUPTI_ACTIVITY_KIND_KERNEL", "META_DATA_EXPORT", "EXPORT_META_DATA"}) {
    if (database.has_table(table)) return {Format::nsys_sqlite};
  }
  return foreign("is an SQLite database, but not one from ampscope, nsys or nvprof.");
}

bool is_trace_json(std::string_view head) {
  const std::size_t first = skip_space(head, 0);
  const std::string_view rest = head.substr(std::min(skip_space(head, first + 1), head.size()));
  if (head.substr(first).starts_with('[')) return rest.starts_with('{') && contains(head, "\"ph\"");
  const auto keys = {"\"traceEvents\""sv, "\"schemaVersion\""sv, "\"deviceProperties\""sv,
                     "\"distributedInfo\""sv, "\"baseTimeNanoseconds\""sv};
  return head.substr(first).starts_with('{') &&
         std::ranges::any_of(keys, [head](auto key) { return contains(head, key); });
}

bool is_text_between_nuls(std::string_view head) {
  const auto controls = std::ranges::count_if(
      head, [](char c) { return c > 0 && c < ' ' && !contains("\t\n\r\x1b", std::string_view(&c, 1)); });
  return 100 * controls < std::ssize(head);
}

Recognition recognise_text(const std::string& path, std::string_view head) {
  Format format = Format::foreign;
  ByteStream stream(path);
  for_each_line(stream, [&format](std::string_view line) {
    format = is_nccl_tests_line(line)     ? Format::nccl_tests
             : is_training_log_line(line) ? Format::training_log
                                          : Format::foreign;
    return format == Format::foreign;
  });
  if (format != Format::foreign) return {format};
  if (head.substr(skip_space(head, 0)).starts_with('{'))
    return foreign(
        "is JSON, but not a PyTorch profiler trace: it has no traceEvents. Give the file that "
        "export_chrome_trace wrote.");
  return foreign(
      "is text with no line from Apex, DeepSpeed, Megatron, fairseq or nccl-tests. PyTorch's own GradScaler "
      "logs nothing, so a "
      "quiet log does not show that no step was skipped: run the job under `ampscope record`.");
}

}  // namespace

Recognition recognise(const std::string& path) {
  ByteStream stream(path);
  std::string head;
  stream.append_to(head, std::size_t{1} << 16);
  if (skip_space(head, 0) == head.size() && head.size() < std::size_t{1} << 15) {
    return foreign(stream.was_cut_off() ? "is a gzip file that is cut off before its data. Copy it again."
                                        : "is empty. Check that the job finished writing it.");
  }
  const bool is_report = head.starts_with("NVIDIA Tegra Profiler Report");
  if (stream.is_compressed() && (is_report || sqlite::has_signature(head)))
    return foreign("is a compressed database. Unpack it with gunzip first.");
  if (is_report) return {Format::nsys_report};
  if (sqlite::has_signature(head)) return recognise_database(path);
  if (contains(std::string_view(head).substr(0, 128), "\"ampscopeExport\""))
    return foreign("is a timeline that `ampscope export` wrote. Give the files that it was made from.");
  if (is_trace_json(head)) return {Format::kineto};
  for (const auto signature :
       {"PK\x03\x04"sv, "\x28\xb5\x2f\xfd"sv, "\xfd\x37zXZ"sv, "BZh"sv, "\x1f\x8b"sv}) {
    if (head.starts_with(signature))
      return foreign("is an archive, or is compressed with something other than one gzip. Unpack it first.");
  }
  // A log may have NULs, where it was truncated while open. A checkpoint is not worth reading to its end.
  if (contains(std::string_view(head).substr(0, 512), "\0"sv) && !is_text_between_nuls(head)) {
    return foreign(
        "is in no format that ampscope reads. It reads its own databases and spools, PyTorch profiler JSON, "
        "nsys and nvprof files, training logs and nccl-tests output.");
  }
  return recognise_text(path, head);
}

std::vector<Source> open_file(const std::string& path, Format format) {
  if (format == Format::nsys_sqlite) return open_nsys(path, path);
  const auto read = format == Format::kineto       ? read_kineto
                    : format == Format::nvprof     ? read_nvprof
                    : format == Format::nccl_tests ? read_nccl_tests
                                                   : read_training_log;
  return {{path, std::filesystem::file_size(path),
           [path, read](const ReadContext& context) { read(path, context); }}};
}

}  // namespace ampscope::import
