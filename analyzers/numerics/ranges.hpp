// How each layer's values fit the type that they have, and the narrower ones.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "analyzers/model/run.hpp"

namespace ampscope {

enum class NarrowType { fp16, bf16, e4m3, e5m2 };
template <>
inline constexpr auto kNames<NarrowType> = names("fp16", "bf16", "fp8_e4m3", "fp8_e5m2");

/// A layer's output, or that output's gradient, if it were cast to a type.
struct CastResult {
  /// The type's largest number over the tensor's. For FP8, that is the scale which the tensor would get.
  std::optional<double> headroom;
  std::optional<double> underflow_share;  ///< Of all elements, those that the cast would turn into 0.
};

struct LayerInType {
  NarrowType type = NarrowType::fp16;
  CastResult activation;
  CastResult gradient;    ///< As scaled.
  bool survives = false;  ///< In fp16, under the loss scale that suits the model best.
};

/// A layer over all ranks and sampled steps, in its own type.
struct LayerResult {
  std::string module;
  std::string dtype;
  std::int64_t samples = 0;
  std::optional<double> activation;
  std::optional<double> activation_headroom;
  std::optional<double> gradient;
  std::optional<double> gradient_headroom;
  std::optional<double>
      underflow_share;  ///< Of the gradient's elements that are not zero, the subnormal ones.
  std::optional<double> zero_share;
  std::vector<LayerInType> by_type;  ///< Empty without histograms.
};

struct Ranges {
  std::vector<LayerResult> layers;  ///< In the order in which they ran.
  /// The powers of two between which fp16 neither overflows a gradient nor flushes over 1% of a layer's.
  /// The lowest is above the highest if there is none.
  std::optional<double> lowest_scale;
  std::optional<double> highest_scale;
};

Ranges measure_ranges(const Run& run);

}  // namespace ampscope
