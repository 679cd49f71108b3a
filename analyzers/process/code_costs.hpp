// Puts a rank's lost time down to the stacks of the job's code.
#pragma once

#include "analyzers/process/lanes.hpp"

namespace ampscope {

CodeProfile measure_code(const ProcessTrace& trace, const std::vector<Step>& steps,
                         const LaneMeasures& measures, const PackedList<Collective>& collectives,
                         const std::function<StringId(std::string_view)>& shared_id);

}  // namespace ampscope
