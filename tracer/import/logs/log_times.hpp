// The dates and times in a log's lines.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace ampscope::import {

struct LineTime {
  double seconds = 0;  ///< Since 1970, in the log's own zone. Without a year it is in LogEvent::kNoYear.
  double tick = 1;     ///< Its resolution.
  /// It stands where a logger puts it. A log collector's time only says when a buffer was flushed.
  bool is_loggers = false;
};

class TimeReader {
 public:
  /// The last in the text, which for a run of prefixes is the innermost.
  std::optional<LineTime> last_in(std::string_view text);

 private:
  struct Date {
    std::optional<double> seconds;
    bool is_glogs = false;
    bool is_collectors = false;
  };
  static Date date_between(std::string_view before, std::string_view after);

  std::string before_;  ///< What came before the last time, from which `date_` was read.
  Date date_;
};

}  // namespace ampscope::import
