#include "cli/output/reducer.hpp"

#include <fmt/format.h>

#include <filesystem>

#include "analyzers/process/calls.hpp"
#include "cli/output/database_output.hpp"
#include "cli/output/growing_database.hpp"
#include "cli/output/output_file.hpp"
#include "cli/process/standard_streams.hpp"
#include "tracer/spool/directory.hpp"
#include "tracer/spool/reader.hpp"

namespace ampscope::cli {
namespace {

namespace fs = std::filesystem;

/// It must be renamed into place. In the spool, it also goes when a killed job's spool is removed.
std::string growing_path_for(const std::string& spool, const std::string& database) {
  const fs::path folder = fs::absolute(database).parent_path();
  if (std::error_code ignored; fs::equivalent(fs::absolute(spool).parent_path(), folder, ignored))
    return spool::growing_database_path(spool);
  return folder /
         fmt::format(".{}.{}.partial", fs::path(database).filename().string().substr(0, 200), ::getpid());
}

}  // namespace

Reducer::Reducer(std::string spool, std::string database)
    : spool_(std::move(spool)), database_(std::move(database)) {
  try {
    thread_ = std::thread([this] { work(); });
  } catch (const std::exception& cause) {
    give_up(cause);
  }
}

Reducer::~Reducer() {
  stop();
  if (!growing_path_.empty()) ::unlink(growing_path_.c_str());
}

void Reducer::stop() {
  {
    const std::scoped_lock lock(mutex_);
    is_stopping_ = true;
  }
  wake_.notify_one();
  if (thread_.joinable()) thread_.join();
}

bool Reducer::has_much_to_reduce() const {
  // Many small processes may fill the spool, though none seals a segment.
  const std::optional<spool::Manifest> manifest = spool::read_manifest(spool_);
  if (manifest && manifest->used_bytes > std::min<std::uint64_t>(manifest->max_bytes / 4, 128 << 20))
    return true;
  return std::ranges::any_of(spool::process_files(spool_), [](const std::string& path) {
    spool::ProcessHeader header;
    return spool::File(path, O_RDONLY).read_at(0, header) && std::ranges::max(header.segments) > 1;
  });
}

void Reducer::begin() {
  growing_path_ = growing_path_for(spool_, database_);
  const spool::File empty(growing_path_, O_WRONLY | O_CREAT | O_TRUNC);
  growing_ = std::make_unique<GrowingDatabase>(spool_, growing_path_, database_);
}

void Reducer::give_up(const std::exception& cause) {
  has_given_up_ = true;
  growing_.reset();
  if (!growing_path_.empty()) ::unlink(std::exchange(growing_path_, {}).c_str());
  say(
      fmt::format("the recording is no longer reduced as the job runs, so its spool is not thinned, and the "
                  "database is written at the end: {}",
                  cause.what()));
}

void Reducer::work() {
  using namespace std::chrono_literals;
  for (bool is_busy = false;;) {
    if (std::unique_lock lock(mutex_);
        wake_.wait_for(lock, is_busy ? 0ms : 500ms, [this] { return is_stopping_; }))
      return;
    is_busy = false;
    try {
      spool::pass_on_asked_steps(spool_);
      if (!growing_ && !has_given_up_ && has_much_to_reduce()) begin();
      is_busy = growing_ && growing_->advance(false);
    } catch (const std::exception& cause) {
      give_up(cause);
    }
  }
}

std::size_t Reducer::write_database(const std::string& path) {
  stop();
  // A job may have written much in less time than the thread takes to notice.
  if (!has_given_up_ && (growing_ || has_much_to_reduce())) {
    try {
      if (!growing_) begin();
      const UnfinishedWork unfinished("", {growing_path_});
      const std::size_t processes = growing_->complete();
      PendingFile file(path);
      fs::rename(growing_path_, file.temporary_path());
      file.publish();
      return processes;
    } catch (const std::exception& cause) {
      give_up(cause);
    }
  }
  const std::vector<Source> sources = with_calls_read(open_spool(spool_));
  cli::write_database(sources, path);
  return sources.size();
}

}  // namespace ampscope::cli
