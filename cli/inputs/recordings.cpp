#include "cli/inputs/recordings.hpp"

#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <limits>
#include <set>

#include "cli/inputs/attempt_files.hpp"
#include "cli/process/standard_streams.hpp"
#include "tracer/records/attempt_names.hpp"
#include "tracer/spool/directory.hpp"
#include "tracer/spool/reader.hpp"
#include "tracer/store/database_reader.hpp"

namespace ampscope::cli {
namespace {

namespace fs = std::filesystem;

/// A link is changed when its attempt begins, a spool's folder when a process does, and a database when it
/// ends.
Nanoseconds changed_at(const std::string& path) {
  struct stat status{};
  return ::lstat(path.c_str(), &status) == 0 ? status.st_mtim.tv_sec * 1'000'000'000 + status.st_mtim.tv_nsec
                                             : 0;
}

bool is_database(const std::string& path) {
  std::string head(100, '\0');
  std::error_code ignored;
  return fs::is_regular_file(path, ignored) && std::ifstream(path).read(head.data(), std::ssize(head)) &&
         store::is_ampscope_database(head);
}

bool is_recording(const std::string& path) {
  return is_spool_link(path) || spool_of(path) || is_database(path);
}

struct Attempt {
  std::string path;    ///< Of its database.
  std::string input;   ///< What to read. Empty if nothing is at hand.
  std::string remark;  ///< Why that is not its database.
  Nanoseconds time = 0;

  bool has_no_process() const {
    return is_spool(input) ? spool::process_files(input).empty() : store::open_database(input).empty();
  }
};

Attempt attempt_at(const std::string& path) {
  const std::optional<std::string> spool = spool_of(path);
  const bool is_live = spool && spool::is_in_use(*spool);
  std::error_code ignored;
  if (spool && (is_live || !fs::is_regular_file(path, ignored))) {
    // The attempts of one output are known by their names, which a spool elsewhere lacks.
    return {path, *spool == path + std::string(kSpoolSuffix) ? *spool : path,
            fmt::format("{} {}, so this reads its spool, {}", path,
                        is_live ? "is still being recorded" : "has not been written", *spool),
            is_live ? std::numeric_limits<Nanoseconds>::max() : changed_at(*spool)};
  }
  if (!is_spool_link(path)) return {path, path, "", changed_at(path)};
  return {path, "",
          fmt::format("{} has not been written, and its spool {} is on another machine or is gone", path,
                      fs::read_symlink(path, ignored).native()),
          changed_at(path)};
}

class InputList {
 public:
  explicit InputList(const std::vector<std::string>& inputs) {
    for (const std::string& input : inputs) named_.insert(fs::path(input).lexically_normal());
  }

  void add(const std::string& input) {
    const std::string path = behind_links(input);
    const AttemptName name = parse_attempt_name(path);
    std::vector<std::string> attempts = finder_.attempts_of(name.output);
    if (attempts != std::vector{name.output}) std::erase_if(attempts, std::not_fn(is_recording));
    std::error_code ignored;
    if (!name.is_numbered && !path.ends_with(kSpoolSuffix) && !attempts.empty()) {
      // A lone database keeps the name that the user gave it.
      const bool is_lone = attempts == std::vector{path} && !is_spool_link(path) && !spool_of(path);
      for (const std::string& each : attempts) add_attempt(is_lone ? input : each, input, attempts);
      return;
    }
    if (!attempts.empty() && attempts.back() != name.path() && is_among(name.path(), attempts) &&
        !is_named(name.output) && !is_named(attempts.back()))
      say(fmt::format("{} is not the last attempt. {} stands for all of them", input, name.output));
    if (path.ends_with(kSpoolSuffix)) return add_spool(input);
    const bool is_there = fs::exists(fs::symlink_status(input, ignored));
    if (!is_there && name.number == 1 && !attempts.empty()) return add_attempt(name.output, input, {});
    // A spool that was copied from under --spool-dir has no link.
    if (const std::string beside = input + std::string(kSpoolSuffix);
        !is_there && !spool_of(input) && is_spool(beside))
      return add_spool(beside);
    add_attempt(input, input, attempts);
  }

  std::vector<std::string> finish() && {
    if (newest_ && newest_->input.empty()) {
      throw InputError(fmt::format(
          "{}. Read it on the machine that ran the job. An earlier attempt can be named by its number, as in "
          "run.attempt1.db.",
          newest_->remark));
    }
    for (const std::string& remark : remarks_) say(remark);
    return std::move(inputs_);
  }

 private:
  static bool is_among(const std::string& path, const std::vector<std::string>& paths) {
    return std::ranges::find(paths, path) != paths.end();
  }

  bool is_named(const std::string& path) const { return named_.contains(fs::path(path).lexically_normal()); }

  /// One that is named may be the copy of a spool that its link no longer finds.
  void add_spool(const std::string& spool) {
    inputs_.push_back(spool);
    newest_ = {spool, spool, "", std::numeric_limits<Nanoseconds>::max()};
  }

  /// A glob names some of what its other names stand for, and that is no input given twice.
  void add_attempt(const std::string& path, const std::string& input, const std::vector<std::string>& all) {
    if (path != input && is_named(path)) return;
    Attempt attempt = attempt_at(path);
    if (all.size() > 1 && is_among(path, all) && !attempt.input.empty() && attempt.has_no_process()) {
      attempt.remark = path + " holds no process: its job has not begun to train, or ended before that";
      attempt.input.clear();
    }
    if (!attempt.remark.empty()) remarks_.push_back(attempt.remark);
    if (!attempt.input.empty() && (attempt.input == input || !is_named(attempt.input)))
      inputs_.push_back(attempt.input);
    if ((!newest_ || attempt.time >= newest_->time) && (attempt.input.empty() || is_recording(path)))
      newest_ = std::move(attempt);
  }

  AttemptFinder finder_;
  std::set<fs::path> named_;
  std::vector<std::string> inputs_;
  std::vector<std::string> remarks_;
  std::optional<Attempt> newest_;
};

}  // namespace

std::vector<std::string> with_all_attempts(const std::vector<std::string>& inputs) {
  InputList list(inputs);
  for (const std::string& input : inputs) list.add(input);
  return std::move(list).finish();
}

CurrentSpools current_spools(const std::string& name) {
  const std::string path = behind_links(name);
  std::vector<std::string> attempts = AttemptFinder().attempts_of(parse_attempt_name(path).output);
  std::ranges::stable_sort(attempts, {}, changed_at);
  CurrentSpools live{.is_in_use = true};
  for (const std::string& attempt : attempts) {
    if (const auto spool = spool_of(attempt); spool && spool::is_in_use(*spool)) live.paths.push_back(*spool);
  }
  if (!live.paths.empty()) return live;
  for (const std::string& spool :
       {is_spool_link(path) ? "" : path,
        attempts.empty() ? path + std::string(kSpoolSuffix) : spool_of(attempts.back()).value_or("")}) {
    if (!spool.empty() && is_spool(spool)) return {{spool}, spool::is_in_use(spool)};
  }
  return {};
}

}  // namespace ampscope::cli
