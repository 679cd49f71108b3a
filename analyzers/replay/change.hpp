// What a prediction supposes.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "analyzers/model/run.hpp"

namespace ampscope {

/// Some of the ranks' work runs `factor` times as fast. A piece must be in each list that is not empty,
/// except that its kernel or its module will do.
struct SpeedUp {
  std::string pattern;  ///< As the user gave it.
  double factor = 1;
  std::vector<StringId> kernels;  ///< These two are sorted.
  std::vector<StringId> modules;
  std::vector<Phase> phases;
  std::vector<WorkKind> kinds;
  std::vector<RankNumber> ranks;

  bool operator==(const SpeedUp&) const = default;
};

/// Of the kernels and the modules in which the pattern is found, with the modules inside those; failing both,
/// of the phase that it names. Nothing if there is none. Throws InputError for a bad pattern.
std::optional<SpeedUp> speed_up_matching(const Run& run, const std::string& pattern, double factor);
/// Of a module, and those inside it.
SpeedUp speed_up_of_module(const Run& run, std::string_view path, double factor);

/// What is left empty stays as it was recorded.
struct Change {
  std::optional<std::int64_t> bucket_size;
  std::string comm_dtype;
  std::optional<double> link_rate;  ///< Nominal, in bytes a second.
  std::optional<double> link_efficiency;
  std::optional<int> ranks;
  std::optional<int> accumulate;
  bool without_straggler = false;
  std::vector<RankNumber> only_stragglers;  ///< If not empty, the others stay as late as they were.
  bool without_resharding = false;
  std::optional<int> chunks;
  std::vector<SpeedUp> speed_ups;

  bool operator==(const Change&) const = default;
};

}  // namespace ampscope
