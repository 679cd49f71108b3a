#include "tracer/spool/directory.hpp"

#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <filesystem>

#include "tracer/spool/last_words.hpp"
#include "tracer/spool/reader.hpp"

namespace ampscope::spool {
namespace {

namespace fs = std::filesystem;

void make_way(const std::string& spool, bool replace) {
  if (!is_spool(spool)) {
    throw InputError(spool, "is in the way of the spool. Move it, or choose another -o or --spool-dir.");
  }
  if (is_locked(manifest_path(spool)).value_or(false) || count_writers(spool) > 0) {
    throw InputError(spool, "another recording is writing to this spool. Choose another -o.");
  }
  if (!replace) {
    throw InputError(
        spool,
        "an earlier recording left this spool. Keep it with `ampscope import`, or pass --force to "
        "replace it.");
  }
  remove_spool(spool);
}

std::vector<std::string> files_ending_in(const std::string& spool, std::string_view suffix) {
  std::vector<std::string> paths;
  std::error_code error;
  for (fs::directory_iterator entry(spool, error), end; entry != end; entry.increment(error)) {
    if (entry->path().extension() == suffix && entry->is_regular_file(error)) paths.push_back(entry->path());
  }
  std::ranges::sort(paths);
  return paths;
}

}  // namespace

std::string manifest_path(const std::string& spool) { return fs::path(spool) / kManifestName; }

std::vector<std::string> process_files(const std::string& spool) {
  return files_ending_in(spool, kProcessSuffix);
}

std::optional<bool> is_locked(const std::string& path) { return is_locked(File(path, O_RDONLY)); }

std::optional<bool> is_locked(const File& file) {
  if (!file) return std::nullopt;
  if (::flock(file.descriptor(), LOCK_SH | LOCK_NB) == 0) {
    ::flock(file.descriptor(), LOCK_UN);
    return false;
  }
  return errno == EWOULDBLOCK ? std::optional(true) : std::nullopt;
}

int count_writers(const std::string& spool) {
  const auto is_writer = [](const std::string& path) { return is_locked(path).value_or(false); };
  return static_cast<int>(std::ranges::count_if(process_files(spool), is_writer));
}

File create_spool(const std::string& spool, const Manifest& request, bool replace) {
  const auto refuse = [&spool](int error) {
    return InputError(spool, std::string("cannot make the spool: ") + std::strerror(error) +
                                 ". Choose another -o, or a writable folder with --spool-dir.");
  };
  if (std::error_code ignored; fs::exists(fs::symlink_status(spool, ignored))) make_way(spool, replace);
  if (::mkdir(spool.c_str(), 0777) != 0) throw refuse(errno);

  File manifest(manifest_path(spool), O_RDWR | O_CREAT | O_EXCL);
  if (!manifest || ::write(manifest.descriptor(), &request, sizeof request) != sizeof request) {
    const int error = errno;
    remove_spool(spool);
    throw refuse(error);
  }
  ::flock(manifest.descriptor(), LOCK_EX);
  return manifest;
}

void remove_spool(const std::string& spool) {
  for (const std::string& path : process_files(spool)) ::unlink(path.c_str());
  for (const std::string& path : files_ending_in(spool, kLastWordsSuffix)) ::unlink(path.c_str());
  ::unlink(manifest_path(spool).c_str());
  ::rmdir(spool.c_str());
}

}  // namespace ampscope::spool
