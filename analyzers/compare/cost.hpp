// A run's cost: its time after warm-up, pauses included, for each useful token, sample or step.
#pragma once

#include <map>

#include "analyzers/compare/ratio.hpp"
#include "analyzers/diagnosis/figures.hpp"

namespace ampscope {

/// The best first. A benchmark's cost is the time of a message.
enum class CostUnit { token, sample, step, message };
template <>
inline constexpr auto kNames<CostUnit> = names("token", "sample", "step", "message");

struct Costs {
  std::map<CostUnit, Estimate> by_unit;  ///< Those that the run counts.
  bool applies_nothing = false;          ///< It skipped every step after warm-up, so no cost is finite.
};

Costs costs_of(const Figures& figures);

}  // namespace ampscope
