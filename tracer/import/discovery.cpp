#include "tracer/import/discovery.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <map>
#include <set>
#include <utility>

#include "tracer/import/dumps/flight_recorder.hpp"
#include "tracer/import/io/archives.hpp"
#include "tracer/import/io/byte_stream.hpp"
#include "tracer/import/kineto/profiler_cycles.hpp"
#include "tracer/spool/reader.hpp"

namespace ampscope::import {
namespace {

namespace fs = std::filesystem;

/// A file or a folder.
struct Place {
  std::string path;
  std::string name;  ///< As the user knows it. It differs inside an archive.
  int depth = 0;     ///< In folders and archives.
  int archives = 0;
};

std::size_t digest_of(const std::string& path) {
  constexpr std::size_t kBlock = std::size_t{1} << 18;
  ByteStream stream(path);
  std::size_t digest = 0;
  std::string text;
  for (bool more = true; more;) {
    more = stream.append_to(text, kBlock);
    // The blocks are those of the text, however it was saved.
    for (; text.size() >= kBlock || (!more && !text.empty()); text.erase(0, kBlock))
      digest = digest * 1'000'003 + std::hash<std::string_view>()(std::string_view(text).substr(0, kBlock));
  }
  return digest;
}

/// Detects a file that was already given under another name, or compressed in another way.
class Duplicates {
 public:
  /// The earlier one's name. Files whose names give different ranks are not the same, whatever they hold.
  std::optional<std::string> earlier(const Place& file, std::size_t head_digest, std::optional<int> rank) {
    // Read a whole file only if its start matches another's.
    auto [alike, is_new] = by_head_.try_emplace({head_digest, rank}, Alike{file});
    if (is_new) return std::nullopt;
    auto& [first, names] = alike->second;
    if (names.empty()) names.emplace(digest_of(first.path), first.name);
    const auto [same, differs] = names.try_emplace(digest_of(file.path), file.name);
    return differs ? std::nullopt : std::optional(same->second);
  }

  /// A spool's files are named by their process, and only grow.
  std::optional<std::string> earlier_spool(const Place& spool) {
    std::map<std::string, std::size_t> files;
    for (const fs::directory_entry& entry : fs::directory_iterator(spool.path)) {
      std::error_code ignored;
      files[entry.path().filename()] = entry.file_size(ignored);
    }
    const auto [alike, is_new] = spools_.try_emplace(files, spool);
    const auto is_same = [&, &first = alike->second](const auto& file) {
      const fs::path own = fs::path(spool.path) / file.first;
      return !fs::is_regular_file(own) || digest_of(own) == digest_of(fs::path(first.path) / file.first);
    };
    return !is_new && std::ranges::all_of(files, is_same) ? std::optional(alike->second.name) : std::nullopt;
  }

 private:
  struct Alike {
    Place first;
    std::map<std::size_t, std::string> names;  ///< By digest.
  };
  std::map<std::pair<std::size_t, std::optional<int>>, Alike> by_head_;
  std::map<std::map<std::string, std::size_t>, Place> spools_;
};

class Opener {
 public:
  Opener(const std::vector<std::string>& named, const Surroundings& surroundings)
      : surroundings_(surroundings), named_(named.begin(), named.end()) {}

  FoundInputs open_all(const std::vector<std::string>& paths) && {
    for (const std::string& path : paths) is_stream(path) ? open_stream(path) : open({path, path});
    settle_quiet_files();
    add(open_cycles(traces_));
    // An output must not replace an archive or a quiet log either.
    for (const std::string& path : archives_) sources_.push_back({path, 0, [](const ReadContext&) {}});
    return {std::move(sources_), std::move(notes_)};
  }

 private:
  /// A shell's `<(command)` is /dev/fd/63.
  static bool is_stream(const std::string& path) {
    std::error_code ignored;
    return path == "-" ||
           ((path == "/dev/stdin" || path.starts_with("/dev/fd/") || path.starts_with("/proc/self/fd/")) &&
            !fs::is_regular_file(path, ignored) && fs::exists(path, ignored));
  }

  /// An input is read more than once, so a stream is saved first.
  void open_stream(const std::string& path) {
    const std::string name = path == "-" ? "standard input" : path;
    if (!seen_.insert(name).second) return count_once(name, name);
    const std::string saved = surroundings_.reserve_for(name);
    surroundings_.save_stream(path, name, saved);
    open({saved, name});
  }

  void open(const Place& place) {
    const std::string& path = place.path;
    std::error_code error;
    const fs::file_status status = fs::status(path, error);
    if (error) return refuse(place, fmt::format("cannot be opened ({}). Check the path.", error.message()));
    const fs::path canonical = fs::canonical(path, error);
    if (!seen_.insert(canonical).second && !error) {
      if (!passed_over_.contains(canonical)) count_once(place.name, place.name);
      return;
    }

    if (is_spool(path)) {
      const auto earlier = duplicates_.earlier_spool(place);
      return earlier ? count_once(place.name, *earlier) : add(open_spool(path));
    }
    if (fs::is_directory(status)) return open_folder(place);
    if (!fs::is_regular_file(status))
      return refuse(place, "is a pipe or a device. Send it to standard input, and pass - as the input.");
    const Recognition found = recognise(path, surroundings_.formats);
    if (found.is_packed) return open_packed(place);
    if (found.formats.empty()) {
      passed_over_.insert(canonical);
      return found.is_plain_text ? quiet_.push_back({place, found.why_foreign})
                                 : refuse(place, found.why_foreign);
    }
    if (found.formats.front()->matches_file == is_nsys_report && export_is_given(place)) return;
    const bool is_dump = found.formats.front()->matches_file == is_flight_recorder_dump;
    const auto rank = is_dump ? rank_of_dump(place.name) : rank_in_path(place.name);
    if (const auto earlier = duplicates_.earlier(place, found.head_digest, rank))
      return count_once(place.name, *earlier);
    jobs_.insert(job_of(place));
    for (const Format* format : found.formats) open_as(*format, place);
  }

  void open_as(const Format& format, const Place& file) {
    if (format.name != std::string_view("kineto"))
      return add(format.open_input(format.input(file.path, file.name)));
    // Whether it is one of several cycles shows only when all are known.
    traces_.push_back(format.input(file.path, file.name));
    ++found_;
  }

  void add(std::vector<Source> more) {
    found_ += more.size();
    std::ranges::move(more, std::back_inserter(sources_));
  }

  void count_once(const std::string& name, const std::string& earlier) {
    ++found_;
    notes_.push_back(
        {"duplicate_inputs", 1,
         name == earlier
             ? fmt::format("inputs were given twice, such as {}, and count once", name)
             : fmt::format("inputs repeat another, and count once: {} is the same as {}", name, earlier)});
  }

  /// nsys leaves its export beside the report, and they are the same processes.
  bool export_is_given(const Place& report) const {
    const fs::path exported = fs::path(report.path).replace_extension(".sqlite");
    std::error_code ignored;
    return exported != report.path &&
           (report.depth > 0 ? fs::exists(exported, ignored) : named_.contains(exported));
  }

  /// What a job's two files have in common: job.out and job.err, or train.o4711 and train.e4711.
  static std::string job_of(const Place& file) {
    fs::path path = fs::path(file.name).lexically_normal();
    if (path.extension() == ".gz") path.replace_extension();
    const std::string extension = path.extension();
    return path.replace_extension().string() +
           extension.substr(std::min(extension.find_first_of("0123456789"), extension.size()));
  }

  /// A job's standard output or error may be empty, or say nothing that is read. It is no mistake to pass it.
  void settle_quiet_files() {
    for (const auto& [file, why] : std::exchange(quiet_, {})) {
      const fs::path extension = fs::path(file.name).extension();
      if (!jobs_.contains(job_of(file))) {
        const bool is_output = extension == ".out" || extension == ".err" || extension == ".log";
        is_output&& found_ > 0 ? skip(file, why) : refuse(file, why);
      }
      if (file.depth == 0 && file.archives == 0) archives_.push_back(file.path);
    }
  }

  void skip(const Place& place, const std::string& why) const {
    surroundings_.say("skipping " + place.name + ", which " + why.substr(0, why.find(". ")));
  }

  /// A folder may hold other things than traces.
  void refuse(const Place& place, const std::string& why) const {
    if (place.depth == 0) throw InputError(place.name, why);
    skip(place, why);
  }

  void open_packed(const Place& file) {
    constexpr int kDeepest = 4;
    if (file.archives >= kDeepest)
      throw InputError(file.name, "has archives nested more than 4 deep. Unpack the outer archive first.");
    if (file.archives == 0) {
      allowance_ = allowance_for(file.path);
      archives_.push_back(file.path);
    }
    const std::string target = surroundings_.reserve_for(file.name);
    const Unpacked unpacked = unpack(file.path, target, allowance_, surroundings_.claim);
    if (unpacked.links > 0) {
      notes_.push_back({"archive_members_left_out", unpacked.links,
                        "members of " + file.name +
                            " are links, which are not followed. Pack the files themselves, as with `tar -h "
                            "--hard-dereference`"});
    }
    if (!unpacked.is_whole)
      notes_.push_back({"truncated_files", 1,
                        "files end early, such as " + file.name + "; what comes before the cut is used"});
    open({target, file.name, file.depth, file.archives + 1});
  }

  void open_folder(const Place& folder) {
    constexpr int kDeepest = 8;
    // An archive often has the whole path of what it holds, and unpack() has its own limit.
    if (folder.depth > kDeepest && folder.archives == 0)
      throw InputError(folder.name,
                       "is more than 8 folders below the input. Name the folder that holds the traces.");
    std::vector<std::string> entries;
    for (const fs::directory_entry& entry : fs::directory_iterator(folder.path)) {
      if (surroundings_.is_alias(entry.path())) continue;
      if (const std::string name = entry.path().filename(); !name.starts_with('.')) entries.push_back(name);
    }
    std::ranges::sort(entries, [](const std::string& left, const std::string& right) {
      return strverscmp(left.c_str(), right.c_str()) < 0;
    });
    const std::size_t before = found_;
    for (const std::string& entry : entries)
      open({fs::path(folder.path) / entry, fs::path(folder.name) / entry, folder.depth + 1, folder.archives});
    if (folder.depth > 0 || found_ > before) return;
    settle_quiet_files();
    throw InputError(folder.name, "holds no trace, log or database that ampscope reads. Check the path.");
  }

  const Surroundings& surroundings_;
  std::set<fs::path> named_;
  std::set<fs::path> seen_;
  std::set<fs::path> passed_over_;
  std::vector<std::pair<Place, std::string>> quiet_;  ///< Text that shows nothing, and the way out.
  std::set<std::string> jobs_;
  Duplicates duplicates_;
  Allowance allowance_;  ///< Of the outermost archive that is being opened.
  std::vector<std::string> archives_;
  std::vector<Input> traces_;
  std::vector<Source> sources_;
  std::vector<QualityNote> notes_;
  std::size_t found_ = 0;
};

}  // namespace

FoundInputs find_inputs(const std::vector<std::string>& paths, const Surroundings& surroundings) {
  return Opener(paths, surroundings).open_all(paths);
}

}  // namespace ampscope::import
