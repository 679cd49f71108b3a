// A step line's values, whichever program printed it.
#pragma once

#include <cmath>
#include <cstdint>
#include <optional>

namespace ampscope::import {

/// Whose lines they are. A framework's progress lines count the steps that its overflow lines tell of.
enum class Printer { apex, deepspeed, megatron, fairseq, transformers, torchtitan, nemo, lightning, other };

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
  std::optional<double> total;  ///< The steps of the run, or of the epoch.
  std::optional<int> rank;      ///< If the text itself names it.
  bool counts_in_epoch = false;
  bool names_last_epoch = false;  ///< As in "Epoch 1/15".
  bool has_policy_loss =
      false;  ///< A finite one. It need not fall, and shows only that the weights are finite.

  std::optional<double> loss;
  std::optional<double> gradient_norm;
  std::optional<double> learning_rate;
  std::optional<double> scale;
  std::optional<double> skipped;
  std::optional<double> nan_losses;  ///< How many of the skipped steps had one.

  std::optional<double> step_seconds;
  std::optional<double> data_seconds;
  std::optional<double> plain_seconds;  ///< Under a name such as "time", which may be a step's or the run's.
  std::optional<double> clock;          ///< Seconds since any beginning.
  double clock_tick = 0;                ///< Its resolution.
  std::optional<double> steps_per_second;
  std::optional<double> samples;  ///< These two are of one step of the whole job.
  std::optional<double> tokens;
  std::optional<double> samples_so_far;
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
  std::optional<double> compilation_seconds;
  std::optional<double> allocator_retries;
  bool follows_restart = false;

  double paused_seconds() const {
    return checkpoint_seconds.value_or(0) + evaluation_seconds.value_or(0) + compilation_seconds.value_or(0);
  }

  /// Takes the loss, the norm, the rate, the scale and the throughput that it lacks from a line of the same
  /// step.
  void fill_from(const Progress& other) {
    for (const auto member : {&Progress::loss, &Progress::gradient_norm, &Progress::learning_rate,
                              &Progress::scale, &Progress::samples, &Progress::tokens,
                              &Progress::samples_per_second, &Progress::tflops, &Progress::memory_gib}) {
      if (!(this->*member)) this->*member = other.*member;
    }
  }
};

inline bool is_bad(std::optional<double> value) { return value && !std::isfinite(*value); }

/// The Hugging Face Trainer prints 0 for a loss that is NaN.
inline bool has_sound_loss(const Progress& row) {
  return row.has_policy_loss || (row.loss && std::isfinite(*row.loss) && *row.loss != 0);
}

/// How a format's numbers are to be read.
struct LogHabits {
  Skips skips = Skips::not_shown;
  bool omits_bad_loss = false;    ///< A loss that is NaN is left out of the line.
  bool averages_scale = false;    ///< Over the steps since the line before.
  bool has_dummy_loss = false;    ///< Stages of a pipeline but the last print a negative one.
  bool has_dummy_norm = false;    ///< It prints a norm of 0 when it has none.
  bool last_line_stands = false;  ///< Of several with one step. Otherwise the first does.
  bool has_running_mean = false;  ///< Its first times may be means since the start, with the warm-up in them.
  bool has_only_epochs = false;   ///< A line sums up an epoch, whose number stands in for the step.
  bool has_one_counter = false;   ///< Its step is known to count through the whole run.
};

}  // namespace ampscope::import
