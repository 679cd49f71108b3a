// A rank's fingerprints, and the reading of their lists.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "tracer/records/fingerprints.hpp"

namespace ampscope {

/// Far above any job's count, and far below what would overflow when the numbers of steps are added.
inline constexpr std::int64_t kHighestStep = std::int64_t{1} << 40;

/// A parameter, and what a sample says of it.
struct DigestedParameter {
  const Parameter* parameter = nullptr;
  std::optional<Hash> weight;
  std::optional<Hash> gradient;
};

/// Each list is by step.
struct Fingerprints {
  std::vector<Parameter> parameters;
  std::vector<WeightDigests> weights;
  std::vector<StepDigest> steps;
  std::vector<SampleDigests> samples;
  std::vector<Epoch> epochs;
  std::vector<TrainingState> states;

  void sort();
  /// By index, as last described up to this step. Null where an index has no parameter.
  std::vector<const Parameter*> parameters_at(std::int64_t step) const;
  /// Null if that step's update was not sampled.
  const WeightDigests* weights_at(std::int64_t step) const;
  /// In the model's order. Empty for null.
  std::vector<DigestedParameter> digested(const WeightDigests* sample) const;
  std::optional<Hash> data_at(std::int64_t step) const;

  /// At the process's first update. Each of these three may be null.
  const TrainingState* first_state() const;
  const WeightDigests* first_weights() const;
  const TrainingState* checkpoint_at(std::int64_t step) const;
};

/// Stands for "-" in a list of gradients. No digest is negative.
inline constexpr Hash kNoGradient = -1;

/// A list of digests. Nothing where one is empty or malformed.
std::vector<std::optional<Hash>> digests_in(std::string_view list);

}  // namespace ampscope
