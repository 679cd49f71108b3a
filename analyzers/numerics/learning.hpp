// The loss and the gradient norm over the run.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "analyzers/model/run.hpp"

namespace ampscope {

struct Reading {
  std::int64_t step = 0;
  double value = 0;
  bool applied = false;
};

/// One rank's values under one scaler or optimizer, by step. Attempts that were replayed are left out.
struct Curve {
  RankNumber rank;
  int scaler = 0;
  std::vector<Reading> readings;
};

/// A loss of the whole job, as its own log would give it.
struct JobLoss {
  std::string name;
  int scaler = 0;
  std::vector<Reading> readings;
};

struct Learning {
  std::vector<JobLoss> losses;
  /// What they are made of. Empty if only one rank has a loss, since that is then the job's.
  std::vector<Curve> rank_losses;
  /// Of whole gradients: where ranks hold shards, each has the norm that their parts make together.
  std::vector<Curve> norms;
  std::optional<double> clipped_share;  ///< Of the applied steps whose clipping is known.

  const JobLoss* loss_of(int scaler) const;
  std::optional<double> norm_of(RankNumber rank, std::int64_t step) const;
};

Learning trace_learning(const Run& run);
/// Of the ranks of one of its attempts.
Learning trace_learning(const Run& run, std::span<const Rank> ranks);

/// A step's values over all ranks. The figures are of the finite ones.
struct Spread {
  std::int64_t step = 0;
  double mean = 0;
  double least = 0;
  double most = 0;
  int finite = 0;
  int not_finite = 0;
};

std::vector<Spread> spread_over_ranks(const std::vector<Curve>& curves, int scaler);

}  // namespace ampscope
