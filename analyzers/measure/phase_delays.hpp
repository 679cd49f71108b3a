// Which rank held up a step that has only a summary.
//
// A summary's phases hold their waits for other ranks, so a delay shows on every rank: where it arose, and
// elsewhere in the phase that has the next collective. A rank is named only where the two cannot be confused.
#pragma once

#include <vector>

#include "analyzers/model/run.hpp"

namespace ampscope {

struct PhaseDelay {
  RankNumber rank;
  Phase phase = Phase::outside;
  Nanoseconds time = 0;
  bool is_on_all_ranks = false;
  bool retried_allocation = false;
};

class PhaseDelays {
 public:
  /// The steps from `first` to `last` show what is usual.
  PhaseDelays(const Run& run, std::int64_t first, std::int64_t last);

  /// For a step that took `excess` too long. Nothing if its phases cannot tell.
  std::optional<PhaseDelay> in_step(std::int64_t number, Nanoseconds excess) const;

 private:
  const Run& run_;
  std::vector<TimeBy<Phase>> usual_;  ///< Beside Run::ranks.
  /// Only gradients are exchanged, so a rank that is on time waits for the others in its backward pass.
  bool waits_are_in_backward_ = true;
};

}  // namespace ampscope
