// The records of what the training loop did in each step.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "tracer/records/names.hpp"
#include "tracer/records/string_pool.hpp"
#include "tracer/records/times.hpp"

namespace ampscope {

enum class Outcome { applied, skipped, replayed, unknown };
template <>
inline constexpr auto kNames<Outcome> = names("applied", "skipped", "replayed", "unknown");

/// How an attempt to update the weights ended.
struct Update {
  std::int64_t order = 0;  ///< Rises through the process: a time, or a line number in a log.
  std::optional<std::int64_t> step;
  int attempt = 0;
  int scaler = 0;
  Outcome outcome = Outcome::unknown;
  StringId loss_name =
      kNoString;  ///< The framework's name for the loss, or that of the model which it trains.
  /// A log line may stand for several steps with this outcome, somewhere up to and including `step`.
  std::int64_t count = 1;
  std::optional<double> scale;
  std::optional<double> next_scale;
  std::optional<double> loss;
  std::optional<bool> weights_changed;  ///< Of a sample of the weights, on a sampled step.
  StringId skipped_by = kNoString;      ///< The optimizers that skipped, with commas between.
  std::optional<double> gradient_norm;  ///< Unscaled, and before clipping.
  std::optional<bool> clipped;
  /// The gradients are sharded, and the whole norm is the root of the sum of all ranks' squares.
  bool norm_is_part = false;
  /// The job's loss is a mean over ranks with these weights, such as each rank's count of tokens.
  int loss_weight = 1;
  std::optional<std::int64_t> call;     ///< The `serial` of the UpdateCall whose values these are.
  std::optional<double> learning_rate;  ///< The highest among its optimizers' groups.
  /// On a sampled step: every backward pass since the update before began with gradients in place.
  std::optional<bool> gradients_kept;
};

/// The loop ran optimizers, or cleared gradients that none had used. Steps are cut from these.
struct UpdateCall {
  Nanoseconds time = 0;
  std::int64_t serial = 0;
  StringId optimizers = kNoString;  ///< Their numbers in the process, with commas between.
  bool discarded = false;
  bool hidden_scaler = false;  ///< The job computes in fp16, and no scaler that the hook knows was at work.
};

/// A call of a model or a compiled function that was inside no other.
struct ModelCall {
  Nanoseconds start = 0;
  Nanoseconds end = 0;
  ThreadId thread = 0;
  bool open = false;
  StringId model = kNoString;
  bool gradients = false;
  bool eval_mode = false;
  bool has_weights = false;
  bool in_phase = false;  ///< A phase covers it. Otherwise it may be a forward pass or an evaluation.
  /// Of its batch, if it was the one that got the step's batch.
  std::optional<std::int64_t> samples;
  std::optional<std::int64_t> elements;
  std::optional<std::int64_t> length;  ///< Of each sequence, if the elements are tokens.
};

enum class OperatorPass {
  input,  ///< No operator, but a batch of the counted step. Its name is "tokens" or "batch".
  forward,
  inference,   ///< In a model's call without gradients, which no phase covers.
  recomputed,  ///< A forward operator that a checkpoint runs again in the backward pass.
  backward,
};
template <>
inline constexpr auto kNames<OperatorPass> = names("input", "forward", "inference", "recomputed", "backward");

/// An operator with the shapes of its arguments: one call in a profiler's trace, or all equal calls of the
/// step that the hook counted.
struct Operator {
  StringId name = kNoString;
  OperatorPass pass = OperatorPass::forward;
  StringId shapes = kNoString;  ///< "8x16|16x32|", with nothing for an argument that is no tensor.
  StringId values = kNoString;  ///< Likewise of the other arguments, as in "|||[2, 2]|False".
  /// Of the hook's count: its number there, and that of the operator which called it.
  std::optional<std::int64_t> index;
  std::optional<std::int64_t> within;
  std::int64_t count = 1;
  /// Of one call in a trace.
  Nanoseconds start = 0;
  Nanoseconds end = 0;
  ThreadId thread = 0;
  std::optional<std::int64_t> sequence;
};

/// A learning-rate scheduler advanced after this update.
struct SchedulerTick {
  std::int64_t step = 0;
  int scaler = 0;
};

/// A parameter's gradient became ready, on a sampled step.
struct Gradient {
  /// The step and index of a gradient from a profiler's trace, whose `bytes` are in its own type.
  static constexpr int kUnknown = -1;

  Nanoseconds time = 0;
  std::int64_t step = 0;
  int index = 0;           ///< The parameter's position in the model.
  std::int64_t bytes = 0;  ///< In the type that is communicated.
  StringId name = kNoString;
  std::optional<std::int64_t> elements;
  StringId dtype = kNoString;  ///< Its own, which the type that is communicated may differ from.
};

/// What a step worked on, and with how much memory. Several records of one step each give a part.
struct Usage {
  std::int64_t step = 0;
  std::optional<std::int64_t> samples;
  std::optional<std::int64_t> tokens;    ///< Padding included.
  std::optional<std::int64_t> elements;  ///< Of the model's first input, whatever its type.
  std::optional<double> padding;         ///< Its share of the tokens.
  std::optional<double> flops;
  std::optional<std::int64_t> peak_memory;  ///< In bytes: of the GPU's tensors, or of a process on a CPU.
  std::optional<std::int64_t> held_memory;  ///< At the step's end.
  std::optional<std::int64_t> allocator_retries;
  bool sampled = false;  ///< It was looked into more closely, which took time.
  /// The part of that time which the hook measured, with the garbage collections that it set off.
  std::optional<Nanoseconds> sampling_time;
};

/// torch.compile met a function again, and a guard of every version that it had compiled failed.
struct Recompile {
  std::int64_t step = 0;
  Nanoseconds duration = 0;
  std::string frames;      ///< The function, as in a Stack.
  std::string guard;       ///< In PyTorch's words.
  bool hit_limit = false;  ///< It did not compile the function again, and never will.
};

/// A step's time and phases as totals, for the steps that have no kernels or ranges to show them.
struct StepTimes {
  std::int64_t step = 0;
  /// Between the device's events at the ends of two steps. With none, the phases are the host's.
  std::optional<Nanoseconds> duration;
  std::optional<Nanoseconds> seen;  ///< When the host found that the device had ended the step.
  /// Each holds the waits for other ranks that fall in it.
  std::optional<Nanoseconds> data;
  std::optional<Nanoseconds> forward;
  std::optional<Nanoseconds> backward;
  std::optional<Nanoseconds> optimizer;
};

/// A digest of the weights after a step, which data-parallel ranks should share.
struct Checksum {
  std::int64_t step = 0;
  std::string value;
  std::optional<bool> agrees;  ///< Set when the job itself compared the ranks.
};

}  // namespace ampscope
