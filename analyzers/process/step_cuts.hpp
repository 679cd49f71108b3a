// Cuts a hooked loop into steps.
//
// The job counts steps as it goes, to know which to sample, and cannot see ahead. It does not know that an
// optimizer is about to join, or whether gradients are thrown away in every step or only in this one. So its
// steps are provisional, and are cut anew here from all its calls. Where the two agree, the job's own ranges
// stand. A provisional step that holds no call, as one that the loop marked itself, stands too.
#pragma once

#include <map>
#include <set>
#include <vector>

#include "tracer/records/records.hpp"

namespace ampscope {

/// Each list is in the order of time.
struct LoopCalls {
  std::vector<Range> provisional;  ///< The job's ranges `step`, each with its number.
  std::vector<UpdateCall> updates;
  std::vector<Nanoseconds> batches;    ///< When each fetch of a batch began.
  std::vector<Nanoseconds> backwards;  ///< When each backward pass began.
  std::set<std::int64_t> not_finite;   ///< The serials of the calls whose loss was Inf or NaN.
  std::int64_t shift = 0;              ///< What cutting the steps before these added to the numbers.
};

struct StepCuts {
  std::vector<Range> steps;
  /// By a call's serial. Nothing for gradients that are discarded as part of a step that goes on.
  std::map<std::int64_t, std::optional<std::int64_t>> step_of_call;
  /// What to add to a provisional number, from that number on.
  std::map<std::int64_t, std::int64_t> shifts;
  std::int64_t guessed_ends = 0;
  std::int64_t next_shift = 0;  ///< For the steps that follow.

  /// The step that holds the end of a provisional one.
  std::int64_t step_for(std::int64_t provisional) const;
};

StepCuts cut_steps(const LoopCalls& loop, const StringPool& strings);

}  // namespace ampscope
