// How long a record of a recording is needed: for the whole run, with its step, or only with its window.
#pragma once

#include <cmath>

#include "tracer/records/coverage.hpp"

namespace ampscope {

template <typename Kind, typename... Kinds>
inline constexpr bool kIsOneOf = (std::is_same_v<Kind, Kinds> || ...);

/// Whether it describes the process as a whole.
template <typename Kind>
bool is_lasting(const Kind& record, const StringPool& strings) {
  if constexpr (kIsOneOf<Kind, Mark, Range>) return is_about_coverage(record, strings);
  return kIsOneOf<Kind, Setting, Group, Device, ThreadName, QualityNote, Ending, SavedBatch, Operator,
                  NcclFact, NcclEdges, LinkSample, MachineSample>;
}

/// Whether only the steps of a window have it.
template <typename Kind>
bool is_detail(const Kind& record, const StringPool& strings) {
  if constexpr (kIsOneOf<Kind, Mark, Range>)
    return strings[record.domain] != kAnnotationDomain || strings[record.name] == "blocked";
  return kIsOneOf<Kind, Kernel, Copy, ApiCall, CollectiveCall, Gradient, StackSample>;
}

/// The number of a range that is one of our steps.
inline std::optional<std::int64_t> step_number_of(const Range& range, const StringPool& strings) {
  const bool is_step = range.value && std::abs(*range.value) < 0x1p53 && strings[range.name] == "step" &&
                       strings[range.domain] == kAnnotationDomain;
  return is_step ? std::optional(static_cast<std::int64_t>(*range.value)) : std::nullopt;
}

}  // namespace ampscope
