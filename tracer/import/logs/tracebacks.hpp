// Python's tracebacks, of which several processes may print one each at the same time.
#pragma once

#include <deque>
#include <map>

#include "tracer/import/logs/log_lines.hpp"
#include "tracer/records/records.hpp"

namespace ampscope::import {

struct Raised {
  LogEvent event;                       ///< An `exception`, or a `crash` if PyTorch's excepthook printed it.
  std::optional<std::int64_t> handled;  ///< The line of the exception that is now in its chain.
};

class TracebackReader {
 public:
  static constexpr const char* kSigns =
      R"(Traceback \(most|File "[^"]*", line \d|Exception (?:ignored|in thread)|--- Logging error|Error in atexit)"
      R"(|During handling of the above|was the direct cause of|\[rank\d+\]: [\w.]*(?:Error|Exception)\b)";

  /// Whether it needs this line, whatever that holds.
  bool is_open_at(std::int64_t line) const { return line < open_until_; }

  /// Gives the exception at its last line. Those that Python prints and then goes on from are left out.
  std::optional<Raised> take(const LogLine& line);

 private:
  struct Printing {
    int headers = 0;  ///< Processes that share a prefix may each have begun one.
    std::deque<std::string> frames;
    std::int64_t last_frame = 0;  ///< These count the speaker's own lines.
    std::int64_t last_indented = 0;
    std::optional<std::int64_t> excused_at;
    bool is_harmless = false;
    bool is_chained = false;
    std::string chain;  ///< With the last exception.
    std::int64_t last_raised = 0;
  };

  static bool take_frame(const LogLine& line, Printing& printing);
  static std::optional<Raised> take_exception(const LogLine& line, Printing& printing);

  std::map<Speaker, Printing> printing_;
  std::int64_t open_until_ = 0;
};

/// Cuts a message that is too long to quote, at a space.
std::string shortened(std::string_view message);

}  // namespace ampscope::import
