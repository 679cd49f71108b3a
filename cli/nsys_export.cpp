#include "cli/nsys_export.hpp"

#include <fmt/format.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "cli/child_process.hpp"
#include "cli/shell_word.hpp"
#include "tracer/import/readers.hpp"

namespace ampscope::cli {
namespace {

namespace fs = std::filesystem;

class TemporaryFolder {
 public:
  TemporaryFolder() : path_(fs::temp_directory_path() / "ampscope-XXXXXX") {
    if (mkdtemp(path_.data()) == nullptr)
      throw InputError(path_, "cannot be made. Set TMPDIR to a folder with room for the export.");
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

std::vector<Source> open_nsys_report(const std::string& path) {
  const auto folder = std::make_shared<TemporaryFolder>();
  const std::string exported = folder->file("export.sqlite");
  const std::string log = folder->file("log");
  const std::string by_hand =
      fmt::format("nsys export --type sqlite --include-blobs=true --output {} {}",
                  shell_word(fs::path(path).replace_extension(".sqlite").string()), shell_word(path));
  // nsys goes by the extension, and we go by the content.
  const std::string input = folder->file(path.ends_with(".qdrep") ? "input.qdrep" : "input.nsys-rep");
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
  if (result.exit_code != 0 || !fs::exists(exported)) {
    throw InputError(path, fmt::format("nsys could not export it ({}). With an nsys at least as new as the "
                                       "one that recorded it, run: {}",
                                       last_line(log), by_hand));
  }

  std::vector<Source> sources = import::open_nsys(exported, path);
  for (Source& source : sources)
    source.read = [folder, read = source.read](const ReadContext& context) { read(context); };
  return sources;
}

}  // namespace ampscope::cli
