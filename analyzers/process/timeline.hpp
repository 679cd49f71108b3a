#pragma once

#include "analyzers/process/process_trace.hpp"

namespace ampscope {

/// What the lane did during a step, merged down to at most `limit` segments of each activity.
std::vector<Segment> timeline_of(const ProcessTrace& trace, const Step& step, const Lane& lane,
                                 std::size_t limit);

}  // namespace ampscope
