// The records about overflows, and about the ranges of values on sampled steps.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "tracer/records/names.hpp"
#include "tracer/records/times.hpp"

namespace ampscope {

/// The process found a non-finite gradient.
struct Overflow {
  Nanoseconds time = 0;
  std::int64_t step = 0;
  int attempt = 0;
  int scaler = 0;
};

enum class Pass { forward, backward };
enum class NonFinite { inf, nan };
template <>
inline constexpr auto kNames<Pass> = names("forward", "backward");
template <>
inline constexpr auto kNames<NonFinite> = names("inf", "nan");

/// Where the process itself first made a non-finite value in an attempt, before any allreduce.
struct Origin {
  std::int64_t step = 0;
  int attempt = 0;
  int scaler = 0;
  std::string module;
  Pass pass = Pass::forward;
  NonFinite value = NonFinite::inf;
  std::string dtype;
  std::string op;         ///< The backward function, if it is known.
  bool compiled = false;  ///< `module` is a compiled region, and was seen only from outside.
  int micro_batch = 0;
  std::int64_t position = 0;    ///< Rises through an attempt, in the same way on each rank.
  std::optional<bool> curable;  ///< Whether the batch was finite without scaling, if that was tried.
};

/// The largest magnitude in a module just before an origin. The nearest has distance 1.
struct Magnitude {
  std::int64_t step = 0;
  int attempt = 0;
  int scaler = 0;
  int distance = 1;
  std::string module;
  double largest = 0;
};

/// A layer on a sampled step. The counts are of its output's gradient. Gradients are as scaled.
struct LayerSample {
  std::int64_t step = 0;
  std::string module;
  std::optional<double> activation;  ///< The largest magnitudes.
  std::optional<double> gradient;
  std::int64_t elements = 0;
  std::int64_t zeros = 0;
  /// Not zero, and below the smallest normal number of `dtype`, or of fp16 if that is empty.
  std::int64_t subnormal = 0;
  std::string dtype;  ///< Of its output.
};

/// A histogram of a layer's output, or of that output's gradient as scaled, on a sampled step.
struct ExponentCounts {
  std::int64_t step = 0;
  std::string module;
  Pass pass = Pass::forward;
  double largest = 0;
  std::int64_t zeros = 0;
  int first_bin = 0;   ///< docs/reference/annotations.md defines the bins.
  std::string counts;  ///< From that bin on, with commas between.
};

/// What an update did to a sample of one weight's elements.
struct WeightSample {
  std::int64_t step = 0;
  int scaler = 0;
  std::string name;
  std::string dtype;
  std::int64_t elements = 0;  ///< That this process holds.
  std::int64_t sampled = 0;
  std::int64_t due = 0;        ///< Of those, the ones that had a gradient and a learning rate.
  std::int64_t unchanged = 0;  ///< Of those that were due.
  bool compensated = false;    ///< The optimizer rounds stochastically, or keeps what rounding drops.
};

/// The process wrote a step's inputs to this file.
struct SavedBatch {
  std::int64_t step = 0;
  std::string path;
};

}  // namespace ampscope
