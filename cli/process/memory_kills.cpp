#include "cli/process/memory_kills.hpp"

#include <fstream>
#include <string>

#include "tracer/records/text.hpp"

namespace ampscope::cli {
namespace {

std::optional<std::int64_t> count_in(const std::string& path) {
  std::ifstream file(path);
  for (std::string key, value; file >> key >> value;) {
    if (key == "oom_kill") return parse_number<std::int64_t>(value);
  }
  return std::nullopt;
}

}  // namespace

std::optional<std::int64_t> count_memory_kills() {
  std::ifstream memberships("/proc/self/cgroup");
  for (std::string line; std::getline(memberships, line);) {
    std::string_view path = line;
    take_until(path, ':');
    const std::string_view controllers = take_until(path, ':');
    if (!controllers.empty() && !contains(controllers, "memory")) continue;
    const std::string root = controllers.empty() ? "/sys/fs/cgroup" : "/sys/fs/cgroup/memory";
    const std::string file = controllers.empty() ? "/memory.events" : "/memory.oom_control";
    // A container has its own group mounted as the root, and Slurm counts some levels above a task's.
    for (;; path = path.substr(0, path.rfind('/'))) {
      if (const auto count = count_in(std::string(root).append(path).append(file))) return count;
      if (!contains(path, "/")) break;
    }
  }
  return std::nullopt;
}

}  // namespace ampscope::cli
