// What a log says beside its steps: the job's settings, its pauses, and that it gave up.
#pragma once

#include "tracer/import/logs/log_lines.hpp"
#include "tracer/import/logs/progress.hpp"
#include "tracer/records/records.hpp"

namespace ampscope::import {

/// What a log says once, of the whole job.
struct JobFacts {
  static constexpr const char* kSigns =
      R"(world.size|[nl]_batch_size |batch size[^:]|seq_length|train_steps_per_second)"
      R"(|device mesh|tokens per iteration|Starting with \d+ processes)";

  std::optional<double> world_size;
  std::optional<double> batch_size;
  std::optional<double> sequence_length;
  /// The Hugging Face Trainer's last line.
  std::optional<double> train_seconds;
  std::optional<double> train_steps_per_second;
  std::optional<double> train_samples_per_second;
  std::optional<double> last_epoch;
  std::optional<double> tokens_per_step;

  void take(std::string_view text);
};

/// A line that tells of time between two steps.
struct PauseLine {
  static constexpr const char* kSigns =
      "checkpoint|evaluate|_runtime|validation (?:loss|results)|Validation[ :]|using world size|exiting "
      "program"
      "|allocation retries|allocator cache flushes|Recompiling function|\\(val\\) |Test: ";

  std::int64_t line = 0;
  std::optional<double> Progress::* kind = nullptr;  ///< Null where the job stops or starts.
  std::string label;      ///< The same in the lines that several ranks print of one pause.
  double amount = 0;      ///< Seconds, or retries.
  bool is_total = false;  ///< It counts from the start of the job.
};

std::optional<PauseLine> pause_in(const LogLine& line);

inline constexpr const char* kSignsOfAborts =
    "Unexpected result|found (?:NaN|Inf)|non-finite|returned nan|Nan/Inf|(?i:loss (?:is|became) )|loss scale "
    "(?:already|reached)";

/// A line with which a job ends itself, over a NaN or its loss scale.
std::optional<LoggedFailure> abort_in(const LogLine& line);

}  // namespace ampscope::import
