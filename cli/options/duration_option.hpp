#pragma once

#include <algorithm>
#include <cmath>
#include <map>
#include <string>

#include "cli/options/arguments.hpp"
#include "tracer/records/sink.hpp"
#include "tracer/records/text.hpp"

namespace ampscope::cli {

/// "90", "90s", "500ms", "10m" or "1.5h". Nothing for an empty text. Throws InputError.
inline std::optional<Nanoseconds> parse_duration_option(const std::string& flag, const std::string& text) {
  if (text.empty()) return std::nullopt;
  static const std::map<std::string, double> kUnits{{"", 1e9},   {"ms", 1e6},   {"s", 1e9},
                                                    {"m", 60e9}, {"min", 60e9}, {"h", 3600e9}};
  const std::size_t digits = std::min(text.find_first_not_of("0123456789."), text.size());
  const auto amount = parse_number<double>(text.substr(0, digits));
  const auto unit = kUnits.find(text.substr(digits));
  constexpr double kLongest = 1e17;
  if (!amount || unit == kUnits.end() || *amount * unit->second < 1 || *amount * unit->second > kLongest)
    throw InputError(flag + ' ' + text, "is not a duration. Give one such as 90s, 10m or 1h.");
  return std::llround(*amount * unit->second);
}

inline void add_hang_after(Parser& parser, std::string& text) {
  parser
      .add_option("--hang-after", text,
                  "Call it a hang after this long without progress (default: 60s, or 3 times the job's "
                  "longest step)")
      .value_name("TIME");
}

}  // namespace ampscope::cli
