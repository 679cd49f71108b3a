#include "tracer/import/kineto/profiler_cycles.hpp"

#include <algorithm>
#include <filesystem>
#include <map>
#include <tuple>
#include <utility>

#include "tracer/import/io/json_documents.hpp"
#include "tracer/import/io/json_scanning.hpp"
#include "tracer/import/logs/log_lines.hpp"
#include "tracer/import/readers.hpp"
#include "tracer/records/text.hpp"

namespace ampscope::import {
namespace {

constexpr std::size_t kBlockBytes = std::size_t{1} << 16;
constexpr std::size_t kHeaderBytes = std::size_t{1} << 14;

/// Reads as far as the first match, which is far quicker than to parse the events.
template <typename... Groups>
bool find_in_file(const std::string& path, const RE2& pattern, Groups*... groups) {
  constexpr std::size_t kLongestMatch = 1024;
  ByteStream stream(path);
  for (std::string text; stream.append_to(text, kBlockBytes);) {
    if (find(text, pattern, groups...)) return true;
    text.erase(0, text.size() - std::min(text.size(), kLongestMatch));
  }
  return false;
}

/// Whose trace it is, as far as its name and its first bytes tell: the rank, the host, and the worker's name.
using Owner = std::tuple<std::optional<int>, std::string, std::string>;

Owner owner_of(const Input& trace) {
  std::string head;
  ByteStream(trace.path).append_to(head, kHeaderBytes);
  Owner owner;
  auto& [rank, host, worker] = owner;
  const std::string_view job =
      std::string_view(head).substr(std::min(head.find("\"distributedInfo\""), head.size()));
  rank = parse_number<int>(scalar_of(job, "rank"));
  host = scalar_of(head, "host_name");
  if (rank) return owner;
  // tensorboard_trace_handler() names a file by the worker and the time.
  static const RE2 kWorker(R"(([^/]*)\.\d{10,}\.pt\.trace\.json[^/]*$)");
  rank = rank_in_path(trace.process.source);
  if (!rank) find(trace.process.source, kWorker, &worker);
  return owner;
}

/// Adds each process's traces in the order of their steps. Those that repeat a step are of several runs, or
/// of several containers with one process id, and stay apart.
void add_processes(const std::vector<const Input*>& of_one_owner,
                   std::vector<std::vector<Input>>& processes) {
  if (of_one_owner.size() == 1) return processes.push_back({*of_one_owner.front()});
  static const RE2 kStep(R"re("ProfilerStep#(\d{1,15})"[^{}]{0,400}?"pid"\s*:\s*"?(\d{1,15})\D)re");
  std::map<std::int64_t, std::multimap<std::int64_t, const Input*>> by_pid;
  for (const Input* trace : of_one_owner) {
    std::int64_t step = 0;
    std::int64_t pid = 0;
    if (find_in_file(trace->path, kStep, &step, &pid)) {
      by_pid[pid].emplace(step, trace);
    } else {
      processes.push_back({*trace});
    }
  }
  for (const auto& [pid, by_step] : by_pid) {
    const auto step_of = [](const auto& each) { return each.first; };
    const bool repeats = std::ranges::adjacent_find(by_step, {}, step_of) != by_step.end();
    bool is_first = true;
    for (const auto& [step, trace] : by_step) {
      if (std::exchange(is_first, false) || repeats) processes.emplace_back();
      processes.back().push_back(*trace);
    }
  }
}

}  // namespace

std::vector<Source> open_cycles(const std::vector<Input>& traces) {
  std::map<Owner, std::vector<const Input*>> by_owner;
  for (const Input& trace : traces) by_owner[traces.size() > 1 ? owner_of(trace) : Owner{}].push_back(&trace);
  std::vector<std::vector<Input>> processes;
  for (const auto& [owner, own] : by_owner) add_processes(own, processes);

  std::vector<Source> sources;
  std::vector<Source> later_cycles;
  for (const std::vector<Input>& cycles : processes) {
    std::uint64_t bytes = 0;
    for (const Input& cycle : cycles) bytes += std::filesystem::file_size(cycle.path);
    sources.push_back({cycles.front().process.source, bytes,
                       [cycles](const ReadContext& context) { read_kineto(cycles, context); }});
    // They are read with the first. They are listed so that no output replaces one.
    for (const Input& cycle : std::span(cycles).subspan(1))
      later_cycles.push_back({cycle.process.source, 0, [](const ReadContext& /*context*/) {}});
  }
  std::ranges::move(later_cycles, std::back_inserter(sources));
  return sources;
}

std::optional<Nanoseconds> base_time_of(const std::string& path) {
  static const RE2 kBase(R"("baseTimeNanoseconds"\s*:\s*([1-3]?\d{1,18})\D)");
  Nanoseconds base = 0;
  return find_in_file(path, kBase, &base) ? std::optional(base) : std::nullopt;
}

std::optional<Nanoseconds> step_time_in(const std::string& path) {
  static const RE2 kStart(R"re("ProfilerStep#\d+"[^{}]{0,400}?"ts"\s*:\s*([\d.]{1,32})[,\s}])re");
  std::string start;
  return find_in_file(path, kStart, &start) ? microseconds_as_nanoseconds(start) : std::nullopt;
}

}  // namespace ampscope::import
