#include "cli/output/output_file.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <iostream>

#include "cli/inputs/attempt_files.hpp"
#include "tracer/records/sink.hpp"

namespace ampscope::cli {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void cannot_write(const std::string& path, int error) {
  throw InputError(
      path,
      fmt::format(
          "cannot be written ({}). Check the folder and its free space, or choose another path with -o.",
          std::strerror(error)));
}

void write_stream(std::ostream& out, const std::string& shown_path,
                  const std::function<void(std::ostream&)>& write) {
  if (out) write(out);
  if (!out.flush()) cannot_write(shown_path, errno);
}

}  // namespace

PendingFile::PendingFile(std::string path) : path_(std::move(path)) {
  // A link stays a link: the file that it names is replaced. A link to a spool only keeps a database's place.
  std::error_code error;
  if (const fs::path target = fs::canonical(path_, error); !error && !is_spool_link(path_)) path_ = target;
  // The dot keeps it out of a folder that is being read as an input.
  const fs::path whole(path_);
  for (int attempt = 0;; ++attempt) {
    temporary_ =
        whole.parent_path() /
        fmt::format(".{}.{}-{}.partial", whole.filename().string().substr(0, 200), getpid(), attempt);
    unfinished_.emplace(path_ + " was not written", std::vector{temporary_});
    const int file = open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (file >= 0) {
      close(file);
      return;
    }
    if (errno != EEXIST) cannot_write(path_, errno);
  }
}

PendingFile::~PendingFile() {
  if (unfinished_) unlink(temporary_.c_str());
}

void PendingFile::publish() {
  // `record` deletes the spool next, so the data must be on the disk first.
  const int file = open(temporary_.c_str(), O_WRONLY | O_CLOEXEC);
  const bool synced = file >= 0 && (fsync(file) == 0 || errno == EINVAL);
  const int error = errno;
  if (file >= 0) close(file);
  if (!synced) cannot_write(path_, error);
  if (rename(temporary_.c_str(), path_.c_str()) != 0) cannot_write(path_, errno);
  unfinished_.reset();
}

void check_output_is_free(const std::string& path, bool force) {
  std::error_code ignored;
  const fs::file_status status = is_spool_link(path) ? fs::file_status() : fs::status(path, ignored);
  if (path.empty()) throw InputError("-o needs the name of a file");
  if (fs::exists(status) && !fs::is_regular_file(status))
    throw InputError(path, "exists and is not a file. Choose another name with -o.");
  if (fs::exists(status) && !force)
    throw InputError(path, "already exists. Choose another name with -o, or replace it with --force.");
  const PendingFile trial(path);
}

void check_output_is_no_input(const std::string& path, const std::vector<std::string>& inputs) {
  std::error_code ignored;
  for (const std::string& input : inputs) {
    if (fs::equivalent(path, input, ignored))
      throw InputError(path, "is also an input, and would be lost. Choose another name with -o.");
  }
}

void write_output(const std::string& path, const std::function<void(std::ostream&)>& write) {
  if (path.empty() || path == "-") {
    if (!std::cout) cannot_write("standard output", EBADF);
    return write_stream(std::cout, "standard output", write);
  }
  std::error_code ignored;
  if (const fs::file_status status = fs::status(path, ignored);
      fs::exists(status) && !fs::is_regular_file(status)) {
    // A pipe or a device cannot be replaced.
    std::ofstream out(path, std::ios::binary);
    return write_stream(out, path, write);
  }
  PendingFile file(path);
  std::ofstream out(file.temporary_path(), std::ios::binary);
  write_stream(out, path, write);
  file.publish();
}

}  // namespace ampscope::cli
