#pragma once

#include "analyzers/model/run.hpp"

namespace ampscope {

/// Sets Step::warm_up and Step::steady, alike on all ranks. Warm-up is step 0 and the steps after it, at most
/// 10 and at most half of all, that take over 1.5 times the median for another reason than a pause.
std::vector<Rank> with_steady_steps(std::vector<Rank> ranks);

}  // namespace ampscope
