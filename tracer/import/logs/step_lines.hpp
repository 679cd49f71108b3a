// One reader for the lines in which any training program says how far it has come.
#pragma once

#include <map>
#include <unordered_map>
#include <vector>

#include "tracer/import/logs/log_lines.hpp"
#include "tracer/import/logs/log_times.hpp"
#include "tracer/import/logs/named_values.hpp"
#include "tracer/import/logs/progress_bars.hpp"
#include "tracer/import/logs/value_names.hpp"

namespace ampscope::import {

/// What is special to a framework's lines.
struct Dialect {
  Printer printer = Printer::other;
  std::string_view sign;  ///< Only its lines have this.
  LogHabits habits;
  bool needs_values = true;  ///< A loss or a norm. Otherwise its step alone makes a step line.
};

struct ProgressLine {
  /// The same for the lines of one print statement. A known framework's is lower than any other.
  int format = 0;
  const Dialect* dialect = nullptr;
  Speaker speaker;
  Progress progress;
};

/// What one line of text holds. A progress bar and another line may share it.
struct StepLines {
  std::vector<ProgressLine> steps;
  std::optional<double> evaluation_loss;
};

class StepLineReader {
 public:
  /// The last two are a step with only its time, and a step whose values follow a line each.
  static constexpr const char* kSigns =
      R"((?i:loss|g\w*[ _]?norm)|skipped|SamplesPerSec=|(?:[Ss]tep|[Ii]ter)[:= ] *\d+/\d+ .*time|\[step[=:] ?\d[^\]]*\]$)";

  /// Whether it needs the next line, whatever that holds.
  bool is_within_a_step() const { return !open_.empty(); }

  /// The result holds until the next call. `bar` is the line's own.
  const StepLines& take(const LogLine& line, const std::optional<Bar>& bar);
  /// Gives the steps whose values may have gone on.
  const StepLines& finish();

 private:
  struct Hash : std::hash<std::string_view> {
    using is_transparent = void;  // NOLINT(readability-identifier-naming)
  };
  struct Reading;
  struct OpenStep {
    std::string text;
    std::size_t prefix = 0;
    LogLine line;  ///< Only its numbers and its speaker are still valid.
  };

  const ValueName& name_of(std::string_view text);
  Reading read_values(std::string_view text, const Dialect& dialect);
  void read(const LogLine& line, std::string_view text, const std::optional<Bar>& bar);
  bool continues_a_step(const LogLine& line);
  void close(const OpenStep& step);

  StepLines found_;
  std::vector<NamedValue> values_;
  std::unordered_map<std::string, ValueName, Hash, std::equal_to<>> names_;
  std::map<Speaker, OpenStep> open_;
  TimeReader times_;
};

}  // namespace ampscope::import
