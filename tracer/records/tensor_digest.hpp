// What `record --fingerprint` writes down. docs/reference/diff.md says how it is measured.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "tracer/records/fingerprints.hpp"
#include "tracer/records/names.hpp"

namespace ampscope {

enum class TensorRole {
  weights,          ///< A parameter, before the step's update.
  batch,            ///< Given to a model.
  received,         ///< An activation or a gradient that another stage of a pipeline may have made.
  input,            ///< Made by a module's own code, for the part that `name` names.
  output,           ///< Of a module.
  loss,             ///< Given to backward().
  output_gradient,  ///< It enters a module's backward pass.
  input_gradient,   ///< It leaves one.
  weight_gradient,  ///< Of one backward pass on this rank.
  gradient,         ///< Of a parameter, after the reduction and before clipping.
  updated,          ///< A parameter, after the update.
};
template <>
inline constexpr auto kNames<TensorRole> =
    names("weights", "batch", "received", "input", "output", "loss", "output_gradient", "input_gradient",
          "weight_gradient", "gradient", "updated");

struct TensorDigest {
  std::int64_t step = 0;
  int position = 0;  ///< In the step's order of execution.
  TensorRole role = TensorRole::output;
  std::string module;
  std::string name;  ///< Of a parameter, or of the part that gets an input. "(compiled)" in a compiled graph.
  int slot = 0;      ///< Which of the call's tensors in this role it is.
  std::string dtype;
  std::string shape;          ///< Of the whole tensor, with commas between.
  std::int64_t elements = 0;  ///< That this process holds, and that the rest is of.
  Hash digest = 0;
  std::optional<double> norm;
  /// Sums of the elements under fixed random signs, with commas between. Those of shards add up.
  std::string projections;
  /// The same with no signs along the first dimension, so that those of a batch's parts add up too.
  std::string pooled;
};

}  // namespace ampscope
