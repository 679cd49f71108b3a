#include "cli/inputs/attempt_files.hpp"

#include <filesystem>

#include "tracer/records/attempt_names.hpp"
#include "tracer/spool/directory.hpp"
#include "tracer/spool/reader.hpp"

namespace ampscope::cli {

namespace fs = std::filesystem;

bool is_spool_link(const std::string& path) {
  std::error_code ignored;
  return !path.ends_with(kSpoolSuffix) && fs::read_symlink(path, ignored).native().ends_with(kSpoolSuffix);
}

std::optional<std::string> spool_of(const std::string& path) {
  if (std::error_code ignored; is_spool_link(path)) {
    const std::string linked = fs::path(path).parent_path() / fs::read_symlink(path, ignored);
    // On another machine, or once that spool is gone, its name may be another output's. A folder may also be
    // moved.
    const fs::path folder = fs::path(spool::distant_database(linked)).parent_path();
    const bool is_anothers =
        fs::exists(folder, ignored) && !fs::equivalent(folder, fs::path(path).parent_path() / ".", ignored);
    return is_spool(linked) && !is_anothers ? std::optional(linked) : std::nullopt;
  }
  // This folder may be the --spool-dir of another output.
  const std::string beside = path + std::string(kSpoolSuffix);
  return is_spool(beside) && spool::distant_database(beside).empty() ? std::optional(beside) : std::nullopt;
}

std::string behind_links(const std::string& path) {
  constexpr int kMostLinks = 40;
  fs::path end = path;
  std::error_code ignored;
  for (int links = 0; links < kMostLinks && fs::is_symlink(end, ignored) && !is_spool_link(end); ++links)
    end = end.parent_path() / fs::read_symlink(end, ignored);
  return end;
}

std::vector<std::string> AttemptFinder::attempts_of(const std::string& output) {
  const fs::path folder = fs::path(output).parent_path() / ".";
  const auto [listed, is_new] = folders_.try_emplace(folder);
  if (std::error_code error; is_new) {
    for (fs::directory_iterator entry(folder, error), end; entry != end; entry.increment(error)) {
      const AttemptName name = parse_attempt_name(entry->path().filename().native());
      if (name.number > 1) listed->second[name.output].insert(name.number);
    }
  }
  std::set<int> numbers = listed->second[fs::path(output).filename()];
  numbers.insert(1);
  std::vector<std::string> paths;
  for (const int number : numbers) {
    const std::string path = AttemptName{output, number}.path();
    if (std::error_code ignored; fs::exists(fs::symlink_status(path, ignored)) || spool_of(path))
      paths.push_back(path);
  }
  return paths;
}

}  // namespace ampscope::cli
