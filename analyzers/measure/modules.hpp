// Time by module over all ranks: as it is, with repeated blocks folded, and the blocks that stand out.
#pragma once

#include <string>
#include <vector>

#include "analyzers/model/run.hpp"

namespace ampscope {

/// Means a step, over the ranks that have the module.
struct ModuleResult {
  std::string path;
  int depth = 0;
  int count = 1;  ///< Of the modules that were folded into it. Its times are their sum.
  Nanoseconds forward = 0;
  Nanoseconds backward = 0;
  Nanoseconds own = 0;  ///< Both passes, without the modules inside it.

  Nanoseconds total() const { return forward + backward; }
};

/// A module that takes far longer than those at the same place in the other blocks.
struct SlowModule {
  std::string path;
  Nanoseconds time = 0;
  Nanoseconds usual = 0;
  int peers = 0;
  bool same_shapes = false;
};

struct Modules {
  ModuleSource source = ModuleSource::none;
  /// Both list a module and then those inside it.
  std::vector<ModuleResult> all;
  std::vector<ModuleResult> folded;
  std::vector<SlowModule> slow;       ///< The costliest first.
  std::vector<ModuleResult> regions;  ///< Compiled graphs, the longest first.
  Nanoseconds total = 0;
};

Modules measure_modules(const Run& run);

/// The innermost module that holds most of what one rank takes longer than another. Empty if there is none.
std::string module_of_delay(const Run& run, const Rank& late, const Rank& usual, Nanoseconds delay);

}  // namespace ampscope
