// A place where two runs differ, and what shows it.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "analyzers/model/run.hpp"

namespace ampscope {

/// Something of each of the two runs, in the order in which they were given.
template <typename Value>
using Both = std::array<Value, 2>;

/// In the order of a step.
enum class StepPart { data, random_state, weights, forward, backward, reduction, optimizer };
template <>
inline constexpr auto kNames<StepPart> =
    names("data", "random_state", "weights", "forward", "backward", "reduction", "optimizer");

enum class DiffEvidence {
  batches,
  samples,
  random_state,
  weights,
  gradients,
  tensor,
  loss,
  loss_gap,
  loss_noise,  ///< The losses' ups and downs are unrelated.
  gradient_norm,
  gradient_scale,
  learning_rate,
  skipped_step,
};
template <>
inline constexpr auto kNames<DiffEvidence> =
    names("batches", "samples", "random_state", "weights", "gradients", "tensor", "loss", "loss_gap",
          "loss_noise", "gradient_norm", "gradient_scale", "learning_rate", "skipped_step");

struct Difference {
  std::int64_t step = 0;
  std::optional<StepPart> what;  ///< Nothing where only the losses are known.
  DiffEvidence evidence = DiffEvidence::loss;
  std::vector<RankNumber> ranks;  ///< Those that show it first. Empty for a figure of the whole job.
  std::string module;
  std::string parameter;
  std::int64_t parameters = 0;  ///< How many differ.
  std::optional<TensorRole> role;
  std::optional<Both<double>> values;
  std::optional<double> error;  ///< Relative.
  std::optional<double> allowed_error;
  std::optional<std::int64_t>
      weights_equal_at;  ///< The last step up to this one in which they were seen to be.
};

/// What the two runs have in common, which decides what can be compared bit for bit.
struct Likeness {
  bool same_ranks = false;  ///< In number, and in their layout.
  bool same_split = false;  ///< Each rank also takes the same part of a batch, in as many micro-batches.
  bool same_type = false;

  bool same_arithmetic() const { return same_split && same_type; }
};

/// The ranks that have the same number in both.
std::vector<Both<const Rank*>> common_ranks(Both<const Run*> runs);

/// Keeps the one that comes first in the run. Two that are the same but for their ranks become one.
void keep_earlier(std::optional<Difference>& kept, const std::optional<Difference>& other);

}  // namespace ampscope
