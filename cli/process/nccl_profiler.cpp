#include "cli/process/nccl_profiler.hpp"

#include <dlfcn.h>
#include <link.h>

#include <filesystem>
#include <sstream>
#include <vector>

#include "tracer/records/text.hpp"
#include "tracer/spool/system.hpp"

namespace ampscope::cli {
namespace {

namespace fs = std::filesystem;

/// Empty unless it is a file: opening a pipe would keep the job waiting.
std::string content_of(const std::string& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored) ? spool::read_small_file(path) : "";
}

std::vector<std::string> parts_of(const std::string& text, char separator) {
  std::vector<std::string> parts;
  std::istringstream stream(text);
  for (std::string part; std::getline(stream, part, separator);) parts.push_back(part);
  return parts;
}

struct NcclSetting {
  std::string value;
  std::string file;  ///< Empty for the environment.
};

/// NCCL takes the first that it finds in the environment, the user's file and the machine's.
std::optional<NcclSetting> nccl_setting(const Environment& environment, const std::string& name) {
  const auto variable = [&](const std::string& each) {
    return environment.contains(each) ? environment.at(each) : "";
  };
  if (environment.contains(name)) return NcclSetting{variable(name)};
  const std::string chosen = variable("NCCL_CONF_FILE");
  for (const std::string& file :
       {chosen.empty() ? variable("HOME") + "/.nccl.conf" : chosen, std::string("/etc/nccl.conf")}) {
    for (std::string& line : parts_of(content_of(file), '\n')) {
      if (line.ends_with('\r')) line.pop_back();
      if (line.starts_with(name + '=')) return NcclSetting{line.substr(name.size() + 1), file};
    }
  }
  return std::nullopt;
}

/// LD_LIBRARY_PATH and the system's own folders, as the loader has them.
std::vector<std::string> library_folders() {
  void* const program = ::dlopen(nullptr, RTLD_LAZY);
  Dl_serinfo size{};
  if (::dlinfo(program, RTLD_DI_SERINFOSIZE, &size) != 0) return {};
  std::vector<Dl_serinfo> room(size.dls_size / sizeof size + 1, size);
  if (::dlinfo(program, RTLD_DI_SERINFO, room.data()) != 0) return {};
  std::vector<std::string> folders;
  const Dl_serpath* const paths = room.front().dls_serpath;
  folders.reserve(size.dls_cnt);
  for (unsigned index = 0; index < size.dls_cnt; ++index) folders.emplace_back(paths[index].dls_name);
  return folders;
}

/// The file that dlopen would take for `name`.
std::optional<std::string> find_library(const std::string& name) {
  std::error_code ignored;
  if (contains(name, "/")) return fs::is_regular_file(name, ignored) ? std::optional(name) : std::nullopt;
  std::vector<std::string> candidates = library_folders();
  for (std::string& folder : candidates) folder += '/' + name;
  // The loader's cache holds the whole path of each library, between zero bytes.
  for (const std::string& text : parts_of(content_of("/etc/ld.so.cache"), '\0')) {
    if (text.ends_with('/' + name)) candidates.push_back(text);
  }
  for (const std::string& path : candidates) {
    if (fs::is_regular_file(path, ignored)) return path;
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::string> find_sites_nccl_profiler(const Environment& environment) {
  if (const auto setting = nccl_setting(environment, "NCCL_PROFILER_PLUGIN")) return setting->file;
  if (auto library = find_library("libnccl-profiler.so")) return library;
  const auto networks = nccl_setting(environment, "NCCL_NET_PLUGIN");
  for (const std::string& name : parts_of(networks ? networks->value : "libnccl-net.so", ',')) {
    std::optional<std::string> library = find_library(name);
    if (!library) library = find_library("libnccl-net-" + name + ".so");
    // NCCL looks up the symbols ncclProfiler_v1, ncclProfiler_v2 and so on.
    if (library && contains(content_of(*library), "ncclProfiler_v")) return library;
  }
  return std::nullopt;
}

}  // namespace ampscope::cli
