#include "tracer/spool/last_words.hpp"

#include <re2/re2.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "tracer/spool/directory.hpp"

namespace ampscope::spool {
namespace {

std::string path_of(const std::string& spool, const std::string& host, std::int64_t pid) {
  return spool + '/' + host + '-' + std::to_string(pid) + std::string(kLastWordsSuffix);
}

/// The file grows for as long as a GIL is held, and only its end matters.
std::string tail_of(const std::string& path) {
  constexpr std::uintmax_t kMostBytes = 1 << 20;
  std::error_code error;
  const std::uintmax_t size = std::filesystem::file_size(path, error);
  if (error) return {};
  std::string text(std::min(size, kMostBytes), '\0');
  std::ifstream file(path, std::ios::binary);
  file.seekg(static_cast<std::streamoff>(size - text.size())).read(text.data(), std::ssize(text));
  return text;
}

/// Takes the lines of one dump of all threads, as Python's faulthandler writes them.
struct Dump {
  Stack stack;
  std::uint64_t training_thread = 0;
  std::string crashed;  ///< The frames of the thread that got the signal, if that is another.
  std::string* current = nullptr;

  void take(const std::string& line) {
    static const RE2 kThread(R"((Current t|T)hread 0x([0-9a-f]{1,16})\b.*)");
    static const RE2 kFrame(R"re(  File "(.*)", line (\d+|\?\?\?) in (.*))re");
    std::string first;
    std::string number;
    std::string function;
    if (std::uint64_t thread = 0; RE2::FullMatch(line, kThread, &first, RE2::Hex(&thread))) {
      current = thread == training_thread ? &stack.frames : first == "T" ? nullptr : &crashed;
    } else if (current != nullptr && RE2::FullMatch(line, kFrame, &first, &number, &function)) {
      *current += first + '\t' + number + '\t' + function + '\n';
    }
  }
};

}  // namespace

std::vector<Record> read_last_words(const std::string& spool, const std::string& host, std::int64_t pid) {
  static const RE2 kSignal(R"(signal (\d{1,2}))");
  static const RE2 kKills(R"(memory_kills (\d{1,9}))");
  static const RE2 kStacks(R"(stacks (\w+) (\d{1,18}) (\d{1,20}))");
  std::optional<int> signal;
  std::optional<std::int64_t> kills;
  std::optional<Dump> dump;
  std::istringstream lines(host.find('/') == std::string::npos ? tail_of(path_of(spool, host, pid)) : "");
  for (std::string line, cause; std::getline(lines, line);) {
    Dump next;
    if (int number = 0; RE2::FullMatch(line, kSignal, &number)) {
      signal = number;
    } else if (RE2::FullMatch(line, kKills, &number)) {
      kills = number;
    } else if (RE2::FullMatch(line, kStacks, &cause, &next.stack.time, &next.training_thread)) {
      next.stack.cause = from_name<StackCause>(cause).value_or(StackCause::standstill);
      dump = std::move(next);
    } else if (dump) {
      dump->take(line);
    }
  }
  std::vector<Record> records;
  if (signal || kills) records.emplace_back(Ending{.signal = signal, .memory_kills = kills});
  if (dump) {
    if (dump->stack.cause == StackCause::signal) records.emplace_back(Ending{.time = dump->stack.time});
    dump->stack.frames.insert(0, dump->crashed);
    records.emplace_back(std::move(dump->stack));
  }
  return records;
}

void note_killed(const std::string& spool, std::int64_t pid, int signal) {
  const std::string ending = '-' + std::to_string(pid) + std::string(kProcessSuffix);
  if (std::ranges::any_of(process_files(spool),
                          [&](const std::string& file) { return file.ends_with(ending); }))
    std::ofstream(path_of(spool, host_name(), pid), std::ios::app) << "\nsignal " << signal << '\n';
}

void note_memory_kills(const std::string& spool, std::int64_t kills) {
  static const RE2 kProcess(R"(-(\d{1,9})\.\w+$)");
  for (const std::string& file : process_files(spool)) {
    std::int64_t pid = 0;
    if (!RE2::PartialMatch(file, kProcess, &pid)) continue;
    // That there were none is worth a line only where a process has died.
    const std::string path = path_of(spool, host_name(), pid);
    if (std::error_code ignored; kills > 0 || std::filesystem::exists(path, ignored))
      std::ofstream(path, std::ios::app) << "\nmemory_kills " << kills << '\n';
  }
}

}  // namespace ampscope::spool
