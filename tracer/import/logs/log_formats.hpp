// What training frameworks print as they go: the table of their progress lines, and single facts.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "tracer/import/logs/log_lines.hpp"
#include "tracer/records/records.hpp"

namespace ampscope::import {

/// Whose lines they are. A framework's progress lines count the steps that its overflow lines tell of.
enum class Printer { apex, deepspeed, megatron, fairseq, transformers, torchtitan, nemo, lightning };

/// What a format says about skipped steps.
enum class Skips {
  not_shown,
  never,        ///< It has no loss scaler.
  since_last,   ///< `skipped` counts those since the line before.
  in_total,     ///< `skipped` counts all, with those before a restart.
  not_counted,  ///< Its step number rises only when a step is applied.
};

/// A line that says how far training has come. Losses and times may be means since the line before.
struct Progress {
  std::int64_t line = 0;
  std::optional<std::int64_t> step;
  std::optional<int> rank;  ///< If the text itself names it.

  std::optional<double> loss;
  std::optional<double> gradient_norm;
  std::optional<double> scale;
  std::optional<double> skipped;
  std::optional<double> nan_losses;  ///< How many of the skipped steps had one.

  std::optional<double> step_seconds;
  std::optional<double> clock;  ///< Seconds since any beginning.
  double clock_tick = 0;        ///< Its resolution.
  std::optional<double> steps_per_second;
  std::optional<double> samples;  ///< These two are of one step of the whole job.
  std::optional<double> tokens;
  std::optional<double> tokens_so_far;
  std::optional<double> samples_per_second;
  std::optional<double> tokens_per_second;
  std::optional<double> device_tokens_per_second;
  std::optional<double> tflops;  ///< A second, on one device.
  std::optional<double> memory_gib;
  std::optional<double> epoch;

  /// What other lines have told since the line before. A pause with no stated length has 0.
  std::optional<double> checkpoint_seconds;
  std::optional<double> evaluation_seconds;
  bool follows_restart = false;

  double paused_seconds() const { return checkpoint_seconds.value_or(0) + evaluation_seconds.value_or(0); }

  /// Takes the loss, the norm, the scale and the throughput that it lacks from a line of the same step.
  void fill_from(const Progress& other);
};

/// How a format's numbers are to be read.
struct LogHabits {
  Skips skips = Skips::not_shown;
  bool omits_bad_loss = false;    ///< A loss that is NaN is left out of the line.
  bool averages_scale = false;    ///< Over the steps since the line before.
  bool has_dummy_loss = false;    ///< Stages of a pipeline but the last print a negative one.
  bool has_dummy_norm = false;    ///< It prints a norm of 0 when it has none.
  bool last_line_stands = false;  ///< Of several with one step. Otherwise the first does.
};

struct ProgressLine {
  int format = 0;  ///< Its place in the table.
  Printer printer = Printer::apex;
  LogHabits habits;
  Progress progress;
};

std::optional<ProgressLine> progress_in(const LogLine& line);

/// What a log says once, of the whole job.
struct JobFacts {
  std::optional<double> world_size;
  std::optional<double> batch_size;
  std::optional<double> sequence_length;
  /// The Hugging Face Trainer's last line.
  std::optional<double> train_seconds;
  std::optional<double> train_steps_per_second;
  std::optional<double> train_samples_per_second;
  std::optional<double> last_epoch;
  std::optional<double> last_evaluation_loss;

  void take(std::string_view text);
};

/// A line that tells of time between two steps.
struct PauseLine {
  std::int64_t line = 0;
  std::optional<double> Progress::* kind = nullptr;  ///< Null where the job stops or starts.
  std::string label;  ///< The same in the lines that several ranks print of one pause.
  double seconds = 0;
};

std::optional<PauseLine> pause_in(const LogLine& line);

/// An exception, or a launcher's word that a worker has failed.
struct ErrorLine {
  /// How much it says of the cause, the most first.
  enum class Weight { own_exception, killed, lost_contact, exit_status, launchers_exception };

  std::int64_t line = 0;
  Weight weight = Weight::own_exception;
  std::optional<int> rank;
  Ending ending;
};

/// Of a line that follows the start of a traceback.
std::optional<ErrorLine> exception_in(const LogLine& line);
std::optional<ErrorLine> exit_status_in(const LogLine& line);

/// A line with which a job ends itself, over a NaN or its loss scale.
std::optional<LoggedFailure> abort_in(const LogLine& line);

}  // namespace ampscope::import
