// Between the search for a hang and the account of the ending.
#pragma once

#include "analyzers/diagnosis/finding.hpp"
#include "analyzers/endings/endings.hpp"
#include "analyzers/model/thresholds.hpp"

namespace ampscope {

/// How long a live job must stand still to count as hung, given the longest step that it has come out of.
inline Nanoseconds default_hang_after(Nanoseconds longest_step) {
  return std::max(thresholds::kHang, thresholds::kHangSteps * longest_step);
}

/// Of what find_hang() gave. Nothing for a job that has only stalled.
std::optional<Standstill> standstill_in(const Findings& hang);

}  // namespace ampscope
