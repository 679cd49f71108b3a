// The time that a rank spends itself, as against waiting for others or pausing, and where it has grown.
#pragma once

#include <span>

#include "analyzers/model/cause.hpp"
#include "analyzers/model/rank.hpp"

namespace ampscope {

struct OwnTime {
  Nanoseconds total = 0;
  TimeBy<Phase> phases;
  Nanoseconds compute = 0;
  Nanoseconds idle = 0;
  Nanoseconds exposed_comm = 0;  ///< What the step has beside `total`.
};

/// Nothing where the step has no split.
std::optional<OwnTime> own_time(const Rank& rank, std::size_t step);

/// That quantile of each figure by itself.
std::optional<OwnTime> quantile_of_each(std::span<const OwnTime> times, double fraction);

struct Growth {
  std::optional<Phase> phase;
  Cause side = Cause::unknown;  ///< `host` or `device` on a GPU, or `communication`.
};

Growth growth_between(const OwnTime& usual, const OwnTime& now, const Rank& rank);

}  // namespace ampscope
