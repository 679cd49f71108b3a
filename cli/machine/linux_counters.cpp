#include "cli/machine/linux_counters.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <sstream>

#include "tracer/records/text.hpp"
#include "tracer/spool/system.hpp"

namespace ampscope::cli {
namespace {

namespace fs = std::filesystem;
using spool::read_small_file;

constexpr std::string_view kRdmaDevices = "/sys/class/infiniband";

std::vector<std::string> names_in(const std::string& folder) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; entry != end; entry.increment(error))
    names.push_back(entry->path().filename());
  std::ranges::sort(names);
  return names;
}

/// In a file whose lines are each a key and a number.
std::optional<std::int64_t> value_in(std::string_view text, std::string_view key) {
  while (!text.empty()) {
    std::string_view line = take_until(text, '\n');
    if (take_until(line, ' ') == key) return parse_number<std::int64_t>(line);
  }
  return std::nullopt;
}

std::int64_t number_in(const std::string& path) {
  const std::string text = read_small_file(path);
  return parse_number<std::int64_t>(std::string_view(text).substr(0, text.find('\n'))).value_or(0);
}

/// The process's cgroup and each one above it. A container has its own mounted as the root, and a scheduler
/// sets its limits some levels above a task's.
std::vector<std::string> cgroup_folders(std::int64_t pid, std::string_view controller) {
  std::vector<std::string> folders;
  const std::string memberships = read_small_file(fmt::format("/proc/{}/cgroup", pid));
  for (std::string_view rest = memberships; !rest.empty();) {
    std::string_view path = take_until(rest, '\n');
    take_until(path, ':');
    const std::string_view controllers = take_until(path, ':');
    if (!controllers.empty() && !contains(fmt::format(",{},", controllers), fmt::format(",{},", controller)))
      continue;
    const std::string root =
        controllers.empty() ? "/sys/fs/cgroup" : fmt::format("/sys/fs/cgroup/{}", controller);
    if (path == "/") path = {};
    for (;; path = path.substr(0, path.rfind('/'))) {
      folders.push_back(root + std::string(path));
      if (!contains(path, "/")) break;
    }
  }
  return folders;
}

}  // namespace

std::vector<std::int64_t> training_threads(std::int64_t pid) {
  std::vector<std::int64_t> threads{pid};
  for (const std::string& name : names_in(fmt::format("/proc/{}/task", pid))) {
    if (read_small_file(fmt::format("/proc/{}/task/{}/comm", pid, name)).starts_with("pt_autograd"))
      threads.push_back(parse_number<std::int64_t>(name).value_or(0));
  }
  return threads;
}

std::optional<ThreadTimes> times_of_thread(std::int64_t pid, std::int64_t thread) {
  std::istringstream fields(read_small_file(fmt::format("/proc/{}/task/{}/schedstat", pid, thread)));
  ThreadTimes times;
  // A kernel that does not count gives zeros.
  return fields >> times.running >> times.waiting && times.running > 0 ? std::optional(times) : std::nullopt;
}

std::vector<std::string> cpu_stat_files(std::int64_t pid) {
  std::vector<std::string> files;
  for (const std::string& folder : cgroup_folders(pid, "cpu")) {
    if (std::string file = folder + "/cpu.stat"; throttled_time({file})) files.push_back(std::move(file));
  }
  return files;
}

std::optional<std::int64_t> count_memory_kills() {
  for (const std::string& folder : cgroup_folders(::getpid(), "memory")) {
    // These are the names in cgroups of version 2 and 1.
    for (const char* file : {"/memory.events", "/memory.oom_control"}) {
      if (const auto count = value_in(read_small_file(folder + file), "oom_kill")) return count;
    }
  }
  return std::nullopt;
}

std::optional<std::int64_t> throttled_time(const std::vector<std::string>& files) {
  std::optional<std::int64_t> sum;
  for (const std::string& file : files) {
    const std::string text = read_small_file(file);
    // These are the names in versions 2 and 1 of cgroups.
    const auto microseconds = value_in(text, "throttled_usec");
    if (const auto time = microseconds ? *microseconds * 1000 : value_in(text, "throttled_time"))
      sum = sum.value_or(0) + *time;
  }
  return sum;
}

std::optional<ProcessStatus> status_of(std::int64_t pid) {
  const std::string text = read_small_file(fmt::format("/proc/{}/stat", pid));
  // The name may hold brackets and spaces of its own.
  const std::size_t open = text.find('(');
  const std::size_t close = text.rfind(") ");
  if (close == std::string::npos || open > close || text[close + 2] == 'Z') return std::nullopt;
  ProcessStatus status{.name = text.substr(open + 1, close - open - 1)};
  std::string_view rest = std::string_view(text).substr(close + 2);
  // The fields have the numbers of proc_pid_stat(5).
  for (int field = 3; !rest.empty(); ++field) {
    const std::int64_t value = parse_number<std::int64_t>(take_until(rest, ' ')).value_or(0);
    if (field == 12) status.major_faults = value;
    if (field == 14 || field == 15) status.ticks += value;
    if (field == 39) status.core = static_cast<int>(value);
  }
  return status;
}

std::map<std::int64_t, ProcessStatus> all_processes() {
  std::map<std::int64_t, ProcessStatus> all;
  for (const std::string& name : names_in("/proc")) {
    const auto pid = parse_number<std::int64_t>(name);
    if (auto status = pid ? status_of(*pid) : std::nullopt) all.emplace(*pid, std::move(*status));
  }
  return all;
}

std::optional<std::int64_t> pages_swapped_in() { return value_in(read_small_file("/proc/vmstat"), "pswpin"); }

std::vector<std::string> active_rdma_ports() {
  std::vector<std::string> ports;
  for (const std::string& device : names_in(std::string(kRdmaDevices))) {
    const std::string folder = fmt::format("{}/{}/ports", kRdmaDevices, device);
    for (const std::string& number : names_in(folder)) {
      if (contains(read_small_file(fmt::format("{}/{}/state", folder, number)), "ACTIVE"))
        ports.push_back(fmt::format("{}:{}", device, number));
    }
  }
  return ports;
}

PortCounters counters_of_port(const std::string& port) {
  const std::size_t colon = port.rfind(':');
  const std::string folder =
      fmt::format("{}/{}/ports/{}/", kRdmaDevices, port.substr(0, colon), port.substr(colon + 1));
  PortCounters counters{.downs = number_in(folder + "counters/link_downed")};
  for (const char* file :
       {"counters/link_error_recovery", "counters/symbol_error", "counters/port_rcv_errors",
        "counters/port_xmit_discards", "hw_counters/local_ack_timeout_err", "hw_counters/packet_seq_err"})
    counters.errors = saturating_add(counters.errors, number_in(folder + file));
  return counters;
}

}  // namespace ampscope::cli
