#include "tracer/spool/directory.hpp"

#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>

#include "tracer/spool/last_words.hpp"
#include "tracer/spool/machine_files.hpp"
#include "tracer/spool/process.hpp"

namespace ampscope::spool {
namespace {

namespace fs = std::filesystem;

/// The lines of text after the Manifest, which older spools lack.
struct Owner {
  std::string host;
  std::string
      open_manifest;  ///< The manifest's path in /proc, which shows that `record` lives where no lock can.
  std::string distant_database;
};

Owner read_owner(const std::string& spool) {
  Owner owner;
  if (std::error_code ignored; !fs::is_regular_file(manifest_path(spool), ignored)) return owner;
  std::ifstream file(manifest_path(spool), std::ios::binary);
  file.seekg(read_manifest(spool).value_or(Manifest()).version < 3 ? kVersion2ManifestBytes
                                                                   : sizeof(Manifest));
  std::getline(file, owner.host);
  std::getline(file, owner.open_manifest);
  std::getline(file, owner.distant_database, '\0');
  return owner;
}

std::string request_path(const std::string& spool) { return fs::path(spool) / "request"; }

bool may_grow(const std::string& path) { return take_snapshot(path, File(path, O_RDONLY)).may_grow; }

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

std::optional<Manifest> read_manifest(const std::string& spool) {
  // Not blocking, in case a pipe has that name.
  const File file(manifest_path(spool), O_RDONLY | O_NONBLOCK);
  std::array<char, kVersion2ManifestBytes> head{};
  Manifest manifest;
  if (!file.read_at(0, head)) return std::nullopt;
  std::memcpy(static_cast<void*>(&manifest), head.data(), head.size());
  if (manifest.magic != kManifestMagic) return std::nullopt;
  if (manifest.version >= 3) file.read_at(0, manifest);
  return manifest;
}

std::map<std::string, std::uint64_t> bytes_by_process(const std::string& spool) {
  std::map<std::string, std::uint64_t> bytes;
  std::error_code error;
  for (fs::directory_iterator entry(spool, error), end; entry != end; entry.increment(error)) {
    const std::string name = entry->path().filename();
    const fs::path own =
        entry->path().parent_path() / (name.substr(0, name.find('.')) + std::string(kProcessSuffix));
    std::error_code gone;
    if (const std::uint64_t size = entry->file_size(gone); !gone) bytes[own] += size;
  }
  return bytes;
}

std::vector<std::string> process_files(const std::string& spool) {
  return files_ending_in(spool, kProcessSuffix);
}

std::optional<bool> is_locked(const std::string& path) {
  return is_locked(File(path, O_RDONLY | O_NONBLOCK));
}

std::optional<bool> is_locked(const File& file) {
  if (!file) return std::nullopt;
  if (::flock(file.descriptor(), LOCK_SH | LOCK_NB) == 0) {
    ::flock(file.descriptor(), LOCK_UN);
    return false;
  }
  return errno == EWOULDBLOCK ? std::optional(true) : std::nullopt;
}

int count_writers(const std::string& spool) {
  const auto is_writer = [](const std::string& path) {
    const std::optional<bool> locked = is_locked(path);
    return locked ? *locked : may_grow(path);
  };
  return static_cast<int>(std::ranges::count_if(process_files(spool), is_writer));
}

bool has_owner(const std::string& spool) {
  if (const std::optional<bool> locked = is_locked(manifest_path(spool))) return *locked;
  const Owner owner = read_owner(spool);
  std::error_code ignored;
  return owner.host == host_name() && fs::equivalent(owner.open_manifest, manifest_path(spool), ignored);
}

bool is_in_use(const std::string& spool) {
  return has_owner(spool) || std::ranges::any_of(process_files(spool), may_grow);
}

std::string distant_database(const std::string& spool) { return read_owner(spool).distant_database; }

std::optional<File> create_spool(const std::string& spool, const Manifest& request,
                                 const std::string& distant_database) {
  const auto refuse = [&spool](int error) {
    return InputError(spool, std::string("cannot make the spool: ") + std::strerror(error) +
                                 ". Choose another -o, or a writable folder with --spool-dir.");
  };
  if (::mkdir(spool.c_str(), 0777) != 0) {
    if (errno == EEXIST) return std::nullopt;
    throw refuse(errno);
  }
  File manifest(manifest_path(spool), O_RDWR | O_CREAT | O_EXCL);
  std::string content(reinterpret_cast<const char*>(&request), sizeof request);
  content += host_name() + "\n/proc/" + std::to_string(::getpid()) + "/fd/" +
             std::to_string(manifest.descriptor()) + '\n' + distant_database;
  // The lock comes first, so that the folder is never a spool that seems to have been left behind.
  if (manifest) ::flock(manifest.descriptor(), LOCK_EX);
  const ssize_t written = manifest ? ::write(manifest.descriptor(), content.data(), content.size()) : -1;
  if (written != std::ssize(content)) {
    const int error = written < 0 ? errno : ENOSPC;
    remove_spool(spool);
    throw refuse(error);
  }
  // A network file system may remember for a minute that a file does not exist.
  const File empty_request(request_path(spool), O_WRONLY | O_CREAT);
  return manifest;
}

void ask_for_detail(const std::string& spool, AskedSteps steps) {
  const std::optional<Manifest> manifest = read_manifest(spool);
  if (!manifest || manifest->version < 3 || manifest->window == Window::cuda_profiler_api) {
    throw InputError(spool,
                     "takes no request for detail: it is recorded with --capture-range, or by an earlier "
                     "ampscope. Watch it without --trace.");
  }
  if (!File(request_path(spool), O_WRONLY).write_at(0, steps)) {
    throw InputError(request_path(spool), std::string("cannot be written: ") + std::strerror(errno) +
                                              ". Run `watch --trace` as the user who runs `record`.");
  }
}

void pass_on_asked_steps(const std::string& spool) {
  if (AskedSteps steps; File(request_path(spool), O_RDONLY | O_NONBLOCK).read_at(0, steps))
    File(manifest_path(spool), O_WRONLY).write_at(offsetof(Manifest, asked_first_step), steps);
}

std::string growing_database_path(const std::string& spool) { return fs::path(spool) / "database.partial"; }

void remove_spool(const std::string& spool) {
  for (const std::string_view suffix :
       {kProcessSuffix, kLastWordsSuffix, kMachineSuffix, kNcclLogSuffix, kGpuSuffix}) {
    for (const std::string& path : files_ending_in(spool, suffix)) ::unlink(path.c_str());
  }
  for (const std::string_view suffix : kSuffixesOfSegments) {
    for (const std::string& path : files_ending_in(spool, suffix)) ::unlink(path.c_str());
  }
  ::unlink(request_path(spool).c_str());
  ::unlink(manifest_path(spool).c_str());
  ::rmdir(spool.c_str());
}

}  // namespace ampscope::spool
