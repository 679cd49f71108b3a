// Everything that `ampscope diff` says: whether two runs computed the same thing, and where they parted.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "analyzers/diff/digests.hpp"
#include "analyzers/diff/losses.hpp"
#include "analyzers/diff/tensor_errors.hpp"

namespace ampscope {

enum class DiffVerdict { identical, rounding, different };
template <>
inline constexpr auto kNames<DiffVerdict> = names("identical", "rounding", "different");

struct DiffedRun {
  std::string name;
  JobSettings job;
  int ranks = 0;
  int recorded_ranks = 0;  ///< 0 for logs.
  std::int64_t steps = 0;
  std::vector<JobLoss> losses;
  bool has_tensors = false;
  bool has_compiled_modules = false;  ///< Among those with fingerprints.
  bool draws_random_numbers = false;
  bool is_damaged = false;
};

struct Diff {
  Both<DiffedRun> runs;
  /// Nothing if the runs have too little in common to tell.
  std::optional<DiffVerdict> verdict;
  /// Where they parted: one of the next two.
  std::optional<Difference> first;
  /// Only for runs that should agree bit for bit: those in the same type, with batches split alike.
  std::optional<Difference> first_bits;
  std::optional<Difference> beyond_rounding;

  Likeness likeness;
  FloatType rounding_type = FloatType::bf16;  ///< The one whose rounding is allowed for.
  DigestTallies digests;
  TensorComparison tensors;
  std::vector<PairedCurve> losses;  ///< One for each loss that both have.
  std::vector<std::string> loss_names;
  PairedCurve norms;
  std::optional<GradientScale> gradient_scale;
  std::optional<LossGap> final_gap;
  /// The batches' digests differ, and what was computed from them shows that to be of no effect.
  bool data_is_excused = false;
};

Diff diff_runs(Both<const Run*> runs, const Both<std::string>& names);

}  // namespace ampscope
