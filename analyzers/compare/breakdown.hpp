// A run's time by its parts, and how those differ between two runs.
#pragma once

#include <map>
#include <string>

#include "analyzers/diagnosis/figures.hpp"

namespace ampscope {

/// Each of these splits the same time in another way.
enum class Aspect { loss, activity, purpose, phase, module, kernel };
template <>
inline constexpr auto kNames<Aspect> = names("loss", "activity", "purpose", "phase", "module", "kernel");

struct Amount {
  double time = 0;
  double count = 0;  ///< Of kernels and collectives.
};

/// Means a rank, by name. An aspect that the run does not show is missing.
using Breakdown = std::map<Aspect, std::map<std::string, Amount>>;

/// Of the mean steady step. Losses are spread over all steps after warm-up.
Breakdown step_breakdown(const Figures& figures);
Breakdown whole_trace_breakdown(const Figures& figures);
Breakdown mean_breakdown(const std::vector<const Breakdown*>& repeats);

struct PartChange {
  enum class Status { changed, added, gone };

  Aspect aspect = Aspect::activity;
  std::string name;
  Amount before;
  Amount after;
  Status status = Status::changed;

  double change() const { return after.time - before.time; }
};
template <>
inline constexpr auto kNames<PartChange::Status> = names("changed", "new", "gone");

/// Of the aspects that both show. Within each, the largest first, and at most 100.
std::vector<PartChange> changes_between(const Breakdown& before, const Breakdown& after);

}  // namespace ampscope
