#pragma once

#include "analyzers/process/lanes.hpp"

namespace ampscope {

/// Each module's compute, with that of the modules inside it, in some steps of the usual length. A parent
/// comes before its children. `modules` are the trace's modules or its regions. `id_of` gives a text's id in
/// the run's strings.
std::vector<ModuleTime> measure_module_times(const ProcessTrace& trace, const ModuleRanges& modules,
                                             const std::vector<Step>& steps, const LaneMeasures& measures,
                                             const std::function<StringId(std::string_view)>& id_of);

/// From this moment until the next, the host works for this module.
struct ModuleTurn {
  Nanoseconds start = 0;
  StringId path = kNoString;
  bool backward = false;
};

/// For each of the steps, in order.
std::vector<std::vector<ModuleTurn>> find_module_turns(
    const ProcessTrace& trace, const std::vector<Step>& steps,
    const std::function<StringId(std::string_view)>& id_of);

}  // namespace ampscope
