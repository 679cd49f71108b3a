#pragma once

#include "analyzers/process/lanes.hpp"

namespace ampscope {

/// Each module's compute, with that of the modules inside it, in some steps of the usual length. A parent
/// comes before its children. `id_of` gives a text's id in the run's strings.
std::vector<ModuleTime> measure_module_times(const ProcessTrace& trace, const std::vector<Step>& steps,
                                             const LaneMeasures& measures,
                                             const std::function<StringId(std::string_view)>& id_of);

}  // namespace ampscope
