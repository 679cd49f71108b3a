#include "tracer/spool/machine_files.hpp"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "tracer/records/nccl_log.hpp"
#include "tracer/records/text.hpp"
#include "tracer/spool/system.hpp"

namespace ampscope::spool {
namespace {

namespace fs = std::filesystem;
using S = MachineSample;

constexpr std::pair<std::string_view, S::Amount S::*> kAmounts[] = {
    {"cpu_time", &S::cpu_time},         {"cpu_wait", &S::cpu_wait},
    {"rival_pid", &S::rival_pid},       {"cpu_throttled", &S::cpu_throttled},
    {"swap_faults", &S::swap_faults},   {"port_errors", &S::port_errors},
    {"links_downed", &S::links_downed}, {"gpu", &S::gpu},
    {"gpu_clock", &S::gpu_clock},       {"gpu_hot", &S::gpu_hot},
    {"gpu_braked", &S::gpu_braked},     {"gpu_locked", &S::gpu_locked},
    {"gpu_capped", &S::gpu_capped},     {"power_limit", &S::power_limit},
    {"pcie_width", &S::pcie_width},     {"gpu_shared", &S::gpu_shared},
    {"ecc_errors", &S::ecc_errors},     {"xid", &S::xid},
    {"gpu_lost", &S::gpu_lost}};

std::string samples_path(const std::string& events) {
  return fs::path(events).replace_extension(kMachineSuffix);
}

std::string path_by_pid(const std::string& spool, const std::string& host, std::int64_t pid,
                        std::string_view suffix) {
  return contains(host, "/") ? "" : spool + '/' + host + '-' + std::to_string(pid) + std::string(suffix);
}

/// Whole lines from a file's start or its end. Empty unless it is a regular file.
std::string lines_of(const std::string& path, std::uintmax_t most_bytes, bool from_end = false) {
  std::error_code error;
  const std::uintmax_t size = fs::file_size(path, error);
  if (error) return {};
  std::string text(std::min(size, most_bytes), '\0');
  const auto skipped = static_cast<std::streamoff>(from_end ? size - text.size() : 0);
  std::ifstream(path, std::ios::binary).seekg(skipped).read(text.data(), std::ssize(text));
  text.resize(text.rfind('\n') + 1);
  return skipped > 0 ? text.substr(text.find('\n') + 1) : text;
}

/// Any program may call itself anything.
std::string as_word(std::string name) {
  std::ranges::replace_if(name, [](char c) { return c <= ' ' || c > '~'; }, '_');
  return name;
}

MachineSample sample_in(std::string_view fields) {
  MachineSample sample;
  while (!fields.empty()) {
    std::string_view value = take_until(fields, ' ');
    const std::string_view key = take_until(value, '=');
    if (key == "start") sample.start = parse_number<std::int64_t>(value).value_or(0);
    if (key == "end") sample.end = parse_number<std::int64_t>(value).value_or(0);
    if (key == "rival") sample.rival = value;
    if (key == "port") sample.port = value;
    for (const auto& [name, member] : kAmounts) {
      if (key == name) sample.*member = parse_number<std::int64_t>(value);
    }
  }
  return sample;
}

void append(const std::string& events, const std::string& line) {
  std::ofstream(samples_path(events), std::ios::app) << line + '\n';
}

}  // namespace

void append_sample(const std::string& events, const MachineSample& sample) {
  std::ostringstream line;
  line << "sample start=" << sample.start << " end=" << sample.end;
  for (const auto& [name, member] : kAmounts) {
    if (sample.*member) line << ' ' << name << '=' << *(sample.*member);
  }
  if (!sample.rival.empty()) line << " rival=" << as_word(sample.rival);
  if (!sample.port.empty()) line << " port=" << as_word(sample.port);
  append(events, line.str());
}

void append_active_ports(const std::string& events, const std::vector<std::string>& ports) {
  for (const std::string& port : ports) append(events, "active_port " + as_word(port));
}

std::string announced_gpu(const std::string& spool, const std::string& host, std::int64_t pid) {
  const std::string text = lines_of(path_by_pid(spool, host, pid, kGpuSuffix), 128);
  return text.substr(0, text.find('\n'));
}

void send_machine_files(const std::string& events, bool only_recent, ProcessWriter& writer) {
  constexpr std::uintmax_t kRecentBytes = 32 << 10;
  constexpr std::uintmax_t kMostBytes = 64 << 20;
  const Process& process = writer.process();
  const std::string samples = lines_of(samples_path(events), only_recent ? kRecentBytes : kMostBytes, true);
  for (std::string_view rest = samples; !rest.empty();) {
    std::string_view line = take_until(rest, '\n');
    const std::string_view kind = take_until(line, ' ');
    if (kind == "sample") writer.add(sample_in(line));
    if (kind == "active_port") writer.add(NcclFact{process.host, NcclTopic::active_port, std::string(line)});
  }
  if (only_recent) return;
  const std::string messages = lines_of(
      path_by_pid(fs::path(events).parent_path(), process.host, process.pid.value_or(0), kNcclLogSuffix),
      kMostBytes);
  NcclLog log;
  for (std::string_view rest = messages; !rest.empty();) log.take(take_until(rest, '\n'));
  log.write(writer, process.host);
}

}  // namespace ampscope::spool
