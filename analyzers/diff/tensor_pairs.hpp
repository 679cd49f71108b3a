// Finds each fingerprinted tensor's partner in the other run.
//
// Where the runs split their batches alike, a tensor's partner has its rank, module, role and slot, and is as
// many calls into the step. Otherwise all ranks' and micro-batches' parts are first added up, which their
// projections allow. Parameters that the runs shard differently are added up too.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "analyzers/diff/difference.hpp"

namespace ampscope {

/// What is known of the values of a tensor, or of several added up.
struct Sketch {
  double norm = 0;
  std::vector<double> projections;

  void scale_by(double factor);
};

struct TensorPair {
  const TensorDigest* tensor = nullptr;  ///< The first run's, or the first of those that were added up.
  std::optional<RankNumber> rank;        ///< Nothing if they were added up.
  bool bits_differ = false;              ///< False if they were added up, or differ in type.
  std::optional<Both<Sketch>> sketches;
  double elements = 0;
  /// Of an output's gradient: the same one as the module before passed it on, if that has no partner.
  const TensorDigest* passed_on_as = nullptr;
};

struct StepPairs {
  std::vector<TensorPair> pairs;  ///< In the order of execution.
  std::int64_t unpaired = 0;
};

/// By step, for the steps that have fingerprints in both runs.
std::map<std::int64_t, StepPairs> pair_tensors(Both<const Run*> runs, const Likeness& likeness);

StepPart part_of(TensorRole role);
bool is_parameter(TensorRole role);

}  // namespace ampscope
