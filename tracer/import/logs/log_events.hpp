// A log's events: its tracebacks, its single lines, and torchrun's summary.
#pragma once

#include <set>
#include <vector>

#include "tracer/import/logs/event_lines.hpp"
#include "tracer/import/logs/log_times.hpp"
#include "tracer/import/logs/tracebacks.hpp"

namespace ampscope::import {

class EventReader {
 public:
  static std::string signs();

  /// Whether it needs this line, though it has none of the signs.
  bool wants(const LogLine& line) const;
  void take(const LogLine& line);
  void take_abort(const LogLine& line, const LoggedFailure& abort);
  /// A line that repeats an earlier one counts again once training has gone on.
  void note_progress() { said_.clear(); }

  bool has_any() const;
  std::int64_t left_out() const { return left_out_; }
  /// In order.
  std::vector<LogEvent> finish(std::int64_t last_line) &&;

 private:
  /// The entry of torchrun's summary that is being printed.
  struct Summary {
    std::int64_t exit_line = 0;  ///< Of "failed (exitcode".
    bool is_root_cause = false;
    std::string host;
    std::optional<int> rank;
  };
  struct Entry {
    LogEvent event;
    std::optional<int> label;  ///< Its launcher's number for the process, which may be a machine's.
    std::optional<std::int64_t> true_order;
  };

  Entry* at_line(std::int64_t line);
  void add(LogEvent event, const LogLine& line);
  void take_exception(Raised raised, const LogLine& line);
  void take_event_line(EventLine found, const LogLine& line);
  bool take_summary(const LogLine& line);
  bool complete_the_last(const LogLine& line);

  std::vector<Entry> entries_;
  TracebackReader tracebacks_;
  TimeReader times_;
  std::map<Speaker, Summary> summaries_;
  std::set<std::string> said_;
  std::set<std::pair<std::string, std::optional<std::int64_t>>> members_;
  std::optional<std::int64_t> incomplete_;  ///< The line of the last message that may go on in the next ones.
  bool awaits_last_error_ = false;
  bool has_labels_ = false;
  bool has_traceback_ = false;  ///< Even a harmless one shows that this is a Python job's output.
  bool has_launcher_ = false;
  std::int64_t left_out_ = 0;
};

}  // namespace ampscope::import
