// What every recording has, compared bit for bit: batches, random states, weights, gradients and updates.
#pragma once

#include <optional>
#include <set>

#include "analyzers/diff/difference.hpp"

namespace ampscope {

/// How one kind of fingerprint came out.
struct Tally {
  std::set<std::int64_t> steps;  ///< In which both runs have it.
  std::optional<Difference> first;

  void add(bool differs, const Difference& place);
  bool differs() const { return first.has_value(); }
};

struct DigestTallies {
  Tally batches;  ///< Rank by rank.
  Tally samples;  ///< Of all ranks together, in any order.
  Tally random_states;
  Tally weights;
  Tally gradients;
  Tally losses;  ///< Rank by rank.
  Tally learning_rates;
  Tally outcomes;
  /// Those that only one run has, or that the two hold in different types or shards.
  std::set<std::string> parameters_left_out;
};

DigestTallies compare_digests(Both<const Run*> runs, const Likeness& likeness);

/// The ranks whose random states differ as this step begins, and that draw random numbers in it.
std::vector<RankNumber> ranks_drawing_apart(Both<const Run*> runs, std::int64_t step);
bool draws_random_numbers(const Run& run);

}  // namespace ampscope
