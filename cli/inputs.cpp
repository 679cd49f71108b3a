#include "cli/inputs.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <set>

#include "cli/nsys_export.hpp"
#include "cli/standard_streams.hpp"
#include "tracer/capture/spool_reader.hpp"
#include "tracer/import/formats.hpp"
#include "tracer/store/database_reader.hpp"

namespace ampscope::cli {
namespace {

namespace fs = std::filesystem;
using import::Format;

/// The outside formats, after the two that need more than tracer/import has. A spool is a folder, not a file.
std::span<const Format> file_formats() {
  static const std::vector<Format> kFormats = [] {
    // Each process in a database says what its own format was, and what that can show.
    const Format database{
        .name = "database",
        .matches_file = [](const import::Probe& file) { return store::is_ampscope_database(file.head); },
        .open_input = [](const import::Input& input) { return store::open_database(input.path); }};
    Format nsys_report = import::format_named("nsys");
    nsys_report.matches_file = import::is_nsys_report;
    nsys_report.open_input = open_nsys_report;
    std::vector all{database, nsys_report};
    std::ranges::copy(import::outside_formats(), std::back_inserter(all));
    return all;
  }();
  return kFormats;
}

class Opener {
 public:
  explicit Opener(const std::vector<std::string>& named) : named_(named.begin(), named.end()) {}

  void open(const std::string& path, int depth) {
    std::error_code error;
    const fs::file_status status = fs::status(path, error);
    if (error)
      return refuse(path, fmt::format("cannot be opened ({}). Check the path.", error.message()), depth);
    if (!seen_.insert(fs::canonical(path, error)).second && !error) return;

    if (is_spool(path)) return add(open_spool(path));
    if (fs::is_directory(status)) return open_folder(path, depth);
    if (!fs::is_regular_file(status))
      return refuse(path,
                    "is a pipe or a device, and an input is read more than once. Save it to a file first.",
                    depth);
    const import::Recognition found = import::recognise(path, file_formats());
    if (found.format == nullptr) return refuse(path, found.why_foreign, depth);
    if (found.format->open_input == open_nsys_report && export_is_given(path, depth)) return;
    add(found.format->open(path));
  }

  std::vector<Source> sources;

 private:
  void add(std::vector<Source> more) { std::ranges::move(more, std::back_inserter(sources)); }

  /// nsys leaves its export beside the report, and they are the same processes.
  bool export_is_given(const std::string& report, int depth) const {
    const fs::path exported = fs::path(report).replace_extension(".sqlite");
    std::error_code ignored;
    return exported != report && (depth > 0 ? fs::exists(exported, ignored) : named_.contains(exported));
  }

  /// A folder may hold other things than traces.
  static void refuse(const std::string& path, const std::string& why, int depth) {
    if (depth == 0) throw InputError(path, why);
    say("passing over " + path + ", which " + why.substr(0, why.find(". ")));
  }

  void open_folder(const std::string& path, int depth) {
    constexpr int kDeepest = 8;
    if (depth > kDeepest)
      throw InputError(path,
                       "is more than 8 folders below the input. Name the folder that holds the traces.");
    std::vector<std::string> entries;
    for (const fs::directory_entry& entry : fs::directory_iterator(path)) {
      if (!entry.path().filename().string().starts_with('.')) entries.push_back(entry.path());
    }
    std::ranges::sort(entries, [](const std::string& left, const std::string& right) {
      return strverscmp(left.c_str(), right.c_str()) < 0;
    });
    const std::size_t before = sources.size();
    const std::size_t seen_before = seen_.size();
    for (const std::string& entry : entries) open(entry, depth + 1);
    const bool named_already = seen_.size() - seen_before < entries.size();
    if (depth == 0 && sources.size() == before && !named_already)
      throw InputError(path, "holds no trace, log or database that ampscope reads. Check the path.");
  }

  std::set<fs::path> named_;
  std::set<fs::path> seen_;
};

}  // namespace

bool is_input_file(const std::string& path) {
  try {
    return import::recognise(path, file_formats()).format != nullptr;
  } catch (const InputError&) {
    // A damaged trace is still someone's only copy.
    return true;
  }
}

std::vector<Source> open_inputs(const std::vector<std::string>& paths) {
  Opener opener(paths);
  for (const std::string& path : paths) opener.open(path, 0);
  return std::move(opener.sources);
}

std::vector<std::string> paths_of(const std::vector<Source>& sources) {
  std::vector<std::string> paths;
  for (const Source& source : sources) {
    if (paths.empty() || paths.back() != source.path) paths.push_back(source.path);
  }
  return paths;
}

}  // namespace ampscope::cli
