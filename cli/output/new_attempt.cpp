#include "cli/output/new_attempt.hpp"

#include <fmt/format.h>

#include <filesystem>

#include "cli/inputs/attempt_files.hpp"
#include "cli/process/standard_streams.hpp"
#include "tracer/records/attempt_names.hpp"
#include "tracer/records/sink.hpp"
#include "tracer/spool/reader.hpp"

namespace ampscope::cli {
namespace {

namespace fs = std::filesystem;

fs::path whole_path(const fs::path& path) {
  std::error_code ignored;
  return fs::absolute(path, ignored).lexically_normal();
}

bool is_taken(const std::string& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored)) || spool_of(path);
}

std::string first_free_name(const std::string& output) {
  AttemptName name{output};
  while (is_taken(name.path())) ++name.number;
  return name.path();
}

/// Where the databases that give way wait for the job to start. Its name depends only on the output, so that
/// the next `record -f` clears what a killed one has left there.
fs::path replaced_folder(const fs::path& output) {
  return output.parent_path() / fmt::format(".{}.replaced", output.filename().native().substr(0, 200));
}

bool is_beside(const std::string& spool, const std::string& database) {
  return whole_path(spool) == whole_path(database + std::string(kSpoolSuffix));
}

}  // namespace

NewAttempt::NewAttempt(const std::string& output, const std::string& spool_dir,
                       const spool::Manifest& request, bool replace)
    : output_(behind_links(output)), replaces_(replace) {
  std::error_code ignored;  // Making the spool reports it.
  if (fs::exists(output_, ignored) && !fs::is_regular_file(output_, ignored) && !is_spool_link(output_)) {
    say(output_ + " exists and is not a file. Choose another name with -o.");
    return;
  }
  const fs::path beside = fs::path(output_).parent_path();
  fs::create_directories(beside, ignored);
  if (replaces_) make_way();
  do {
    give_up_spool();
    database_ = first_free_name(output_);
    if (!spool_dir.empty()) make_spool(spool_dir, request);
    if (!has_spool()) make_spool(beside, request);
  } while (!link_to_spool());
  if (has_spool() && database_ != output_)
    say(fmt::format("{} is taken by another attempt, so this one goes to {}", output_, database_));
}

void NewAttempt::make_way() {
  for (const std::string& path : AttemptFinder().attempts_of(output_)) {
    const std::optional<std::string> spool = spool_of(path);
    if (spool && spool::is_in_use(*spool)) continue;
    if (spool) spool::remove_spool(*spool);
    std::error_code error;
    if (is_spool_link(path)) {
      fs::remove(path, error);
    } else if (fs::is_regular_file(path, error)) {
      fs::create_directory(replaced_folder(output_), error);
      fs::rename(path, replaced_folder(output_) / fs::path(path).filename(), error);
      if (!error) replaced_.push_back(path);
    }
  }
}

void NewAttempt::make_spool(const std::string& folder, const spool::Manifest& request) try {
  std::error_code ignored;
  fs::create_directories(folder, ignored);
  const std::string stem = folder / fs::path(database_).filename();
  const std::string database = whole_path(database_);
  // Outputs in different folders may have one name, and share a --spool-dir.
  for (int number = 1; !has_spool(); ++number) {
    spool_ =
        number == 1 ? stem + std::string(kSpoolSuffix) : fmt::format("{}.{}{}", stem, number, kSpoolSuffix);
    if (replaces_ && spool::distant_database(spool_) == database && !spool::is_in_use(spool_))
      spool::remove_spool(spool_);
    if (auto made = spool::create_spool(spool_, request, is_beside(spool_, database) ? "" : database))
      manifest_.emplace(std::move(*made));
  }
} catch (const InputError& error) {
  say(error.what());
}

bool NewAttempt::link_to_spool() const {
  std::error_code error;
  // A relative link still holds when its folder is moved.
  fs::create_symlink(is_beside(spool_, database_) ? fs::path(spool_).filename() : whole_path(spool_),
                     database_, error);
  // Where there are no links, a spool beside its database holds the name.
  return error != std::errc::file_exists;
}

void NewAttempt::confirm() {
  std::error_code ignored;
  replaced_.clear();
  if (replaces_) fs::remove_all(replaced_folder(output_), ignored);
}

void NewAttempt::withdraw() {
  std::error_code ignored;
  give_up_spool();
  if (is_spool_link(database_)) fs::remove(database_, ignored);
  for (const std::string& path : std::exchange(replaced_, {}))
    fs::rename(replaced_folder(output_) / fs::path(path).filename(), path, ignored);
  fs::remove(replaced_folder(output_), ignored);
}

void NewAttempt::give_up_spool() {
  if (has_spool()) spool::remove_spool(spool_);
  manifest_.reset();
}

void NewAttempt::renew_claim() {
  std::error_code ignored;
  const bool is_ours = is_spool_link(database_) ? fs::equivalent(database_, spool_, ignored)
                                                : !fs::exists(fs::symlink_status(database_, ignored));
  if (is_ours) return;
  const std::string lost = database_;
  do {
    database_ = first_free_name(output_);
  } while (!link_to_spool());
  say(fmt::format("{} was taken while the job ran, so this attempt goes to {}", lost, database_));
}

}  // namespace ampscope::cli
