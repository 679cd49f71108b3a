#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "tracer/records/sink.hpp"
#include "tracer/records/text.hpp"

namespace ampscope::cli {

/// The value of --steps or --fingerprint: from step A up to, and not including, step B.
struct StepOption {
  std::optional<std::int64_t> from;
  std::optional<std::int64_t> until;
};

/// Reads "A:B", "A:" or ":B". Throws InputError.
inline StepOption parse_step_option(const std::string& text, const std::string& flag = "--steps") {
  const std::size_t colon = text.find(':');
  const StepOption steps{parse_number<std::int64_t>(text.substr(0, colon)),
                         parse_number<std::int64_t>(text.substr(colon + 1))};
  const bool is_well_formed = colon != std::string::npos && (steps.from || colon == 0) &&
                              (steps.until || colon + 1 == text.size()) && (steps.from || steps.until);
  const std::int64_t first = steps.from.value_or(0);
  if (!is_well_formed || first < 0 || (steps.until && *steps.until <= first)) {
    throw InputError(flag + " " + text,
                     "give A:B, the steps from A up to and not including B, such as 10:20.");
  }
  return steps;
}

}  // namespace ampscope::cli
