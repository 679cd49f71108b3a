// Puts a rank's lost time down to the stacks of the job's code.
#pragma once

#include "analyzers/process/lanes.hpp"

namespace ampscope {

/// All of the profile but its collectives.
CodeProfile measure_code(const ProcessTrace& trace, const std::vector<Step>& steps,
                         const LaneMeasures& measures,
                         const std::function<StringId(std::string_view)>& shared_id);

/// The collectives must have their purpose and their overlap.
std::vector<CallSite> collective_sites(const CodeTimeline& code, const std::vector<Step>& steps,
                                       const PackedList<Collective>& collectives,
                                       const std::function<StringId(std::string_view)>& shared_id);

}  // namespace ampscope
