// Where records go, and where they come from.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <stdexcept>
#include <string>

#include "tracer/records/records.hpp"

namespace ampscope {

/// Receives the records of one process, from one thread at a time.
class ProcessSink {
 public:
  virtual ~ProcessSink() = default;
  virtual void add(const Record& record) = 0;
  /// Comes last, because a file may say what it is only at its end. Without it the records are void.
  virtual void finish(const Process& process) = 0;
};

class Sink {
 public:
  virtual ~Sink() = default;
  /// Thread-safe. `strings` resolves the process's ids; it grows as records arrive and outlives the result.
  virtual std::unique_ptr<ProcessSink> begin_process(const StringPool& strings) = 0;
};

/// With nothing set, it is the whole run.
struct StepWindow {
  std::optional<std::int64_t> from;   ///< The first step's number.
  std::optional<std::int64_t> until;  ///< The number after the last step's.
  std::optional<std::int64_t> last;   ///< How many of the run's last steps.

  bool is_whole_run() const { return !from && !until && !last; }
};

struct ReadContext {
  Sink& sink;
  /// How many threads this source may keep busy.
  unsigned threads = 1;
  /// Takes the bytes done since the last call, out of Source::bytes. Thread-safe.
  std::function<void(std::uint64_t)> progress = [](std::uint64_t) {};
  /// A source that is stored in parts may pass over those far from these steps.
  StepWindow wanted = {};
};

/// A part of an input that can be read beside the others: a file, or one process of it.
struct Source {
  std::string path;
  std::uint64_t bytes = 0;
  std::function<void(const ReadContext&)> read;
};

/// The user's input or request is at fault: exit code 2. The message names the file, the cause and the
/// way out.
class InputError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
  InputError(const std::string& path, const std::string& cause) : runtime_error(path + ": " + cause) {}
};

}  // namespace ampscope
