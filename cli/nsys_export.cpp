#include "cli/nsys_export.hpp"

#include <fmt/format.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <optional>

#include "cli/child_process.hpp"
#include "cli/interruption.hpp"
#include "cli/shell_word.hpp"
#include "tracer/import/readers.hpp"

namespace ampscope::cli {
namespace {

namespace fs = std::filesystem;

constexpr const char* kExportName = "export.sqlite";
constexpr const char* kLogName = "log";

class TemporaryFolder {
 public:
  explicit TemporaryFolder(const char* input_name) : path_(fs::temp_directory_path() / "ampscope-XXXXXX") {
    if (mkdtemp(path_.data()) == nullptr)
      throw InputError(path_, "cannot be made. Set TMPDIR to a folder with room for the export.");
    unfinished_.emplace("", std::vector{file(kExportName), file(kLogName), file(input_name), path_});
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }

  std::string file(const char* name) const { return fs::path(path_) / name; }

 private:
  std::string path_;
  std::optional<UnfinishedWork> unfinished_;
};

std::string last_line(const std::string& path) {
  std::string last;
  std::ifstream log(path);
  for (std::string line; std::getline(log, line);) {
    if (!line.empty()) last = line;
  }
  return last;
}

}  // namespace

std::vector<Source> open_nsys_report(const import::Input& report) {
  const std::string& path = report.path;
  // nsys goes by the extension, and we go by the content.
  const char* const input_name = path.ends_with(".qdrep") ? "input.qdrep" : "input.nsys-rep";
  const auto folder = std::make_shared<TemporaryFolder>(input_name);
  const std::string exported = folder->file(kExportName);
  const std::string log = folder->file(kLogName);
  const std::string by_hand =
      fmt::format("nsys export --type sqlite --include-blobs=true --output {} {}",
                  shell_word(fs::path(path).replace_extension(".sqlite").string()), shell_word(path));
  const std::string input = folder->file(input_name);
  fs::create_symlink(fs::absolute(path), input);
  ChildResult result;
  try {
    result =
        run_child({"nsys", "export", "--type", "sqlite", "--include-blobs=true", "--output", exported, input},
                  current_environment(), log);
  } catch (const InputError&) {
    throw InputError(path,
                     "only nsys reads its own reports, and it is not on the PATH. Run this, and give "
                     "ampscope the result: " +
                         by_hand);
  }
  if (result.interrupted) throw InputError(path, "its export was stopped by a signal.");
  if (result.exit_code != 0 || !fs::exists(exported)) {
    throw InputError(path, fmt::format("nsys could not export it ({}). With an nsys at least as new as the "
                                       "one that recorded it, run: {}",
                                       last_line(log), by_hand));
  }

  std::vector<Source> sources = import::open_nsys({exported, report.process});
  for (Source& source : sources)
    source.read = [folder, read = source.read](const ReadContext& context) { read(context); };
  return sources;
}

}  // namespace ampscope::cli
