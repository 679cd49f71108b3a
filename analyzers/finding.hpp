#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tracer/records/records.hpp"

namespace ampscope {

enum class Severity {
  info,      ///< Worth knowing, and no alarm.
  warning,   ///< Costs time, or may harm training.
  critical,  ///< The run is not training as it should.
};
template <>
inline constexpr auto kNames<Severity> = names("info", "warning", "critical");

struct Finding {
  std::string id;
  Severity severity = Severity::info;
  std::optional<int> rank;
  std::optional<Nanoseconds> cost;  ///< A step.
  std::string message;
  std::string advice;
  std::vector<std::string> evidence;
  std::string phase;                          ///< Where the time is lost, if that is known.
  std::optional<std::int64_t> step;           ///< Where it begins, if that is known.
  std::optional<Nanoseconds> predicted_gain;  ///< A step, from following the advice.
};

using Findings = std::vector<Finding>;

}  // namespace ampscope
