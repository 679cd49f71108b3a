// What the job's Python code cost a rank. Stacks are the texts of StackSample, with ids in Run::strings.
#pragma once

#include <vector>

#include "tracer/records/records.hpp"

namespace ampscope {

enum class IdleCause;

/// The time of a step that was spent at a stack. On a GPU that is only the time in which the GPU was idle,
/// since its host otherwise runs ahead or waits. On a CPU it is all but the waits for other ranks.
struct StackTime {
  std::int64_t step = 0;
  StringId stack = kNoString;
  IdleCause cause{};
  Nanoseconds time = 0;
  float variance = 0;  ///< Of `time`, which comes from sampling.
};

/// The calls of one kind that a stack made in a step, and what they cost.
struct CallSite {
  std::int64_t step = 0;
  StringId stack = kNoString;
  StringId module = kNoString;  ///< With "N" for a number that differs between the calls.
  std::int64_t calls = 0;
  Nanoseconds time = 0;
};

struct CodeProfile {
  bool has_stacks = false;
  std::vector<StackTime> times;
  std::vector<CallSite> synchronisations;  ///< Their time is the GPU's idle time that follows them.
  std::vector<CallSite> collectives;       ///< Of no known purpose. Their time is what they leave exposed.
};

}  // namespace ampscope
