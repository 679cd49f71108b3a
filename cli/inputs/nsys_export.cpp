#include "cli/inputs/nsys_export.hpp"

#include <fmt/format.h>

#include <filesystem>
#include <fstream>

#include "cli/inputs/scratch_space.hpp"
#include "cli/process/child_process.hpp"
#include "cli/process/shell_word.hpp"
#include "tracer/import/readers.hpp"

namespace ampscope::cli {
namespace {

namespace fs = std::filesystem;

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
  // nsys needs the .nsys-rep extension, whereas we recognise the file by its content.
  const char* const input_name = path.ends_with(".qdrep") ? "input.qdrep" : "input.nsys-rep";
  const auto folder = std::make_shared<ScratchSpace>();
  const std::string exported = folder->reserve("export.sqlite");
  const std::string log = folder->reserve("log");
  const std::string by_hand =
      fmt::format("nsys export --type sqlite --include-blobs=true --output {} {}",
                  shell_word(fs::path(path).replace_extension(".sqlite").string()), shell_word(path));
  const std::string input = folder->reserve(input_name);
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
