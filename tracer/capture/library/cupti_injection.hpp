#pragma once

#include <string_view>

namespace ampscope::capture {

/// Call it with each mark of the annotations' domain. `profiler active=1` gives CUPTI up to the job's own
/// profiler before it returns, and `profiler active=0` takes it back.
void follow_jobs_profiler(std::string_view mark);

}  // namespace ampscope::capture
