// What a log says of training beyond its overflows.
#pragma once

#include "analyzers/numerics/amp.hpp"

namespace ampscope {

/// The updates of the logs that follow each other through the run, as one history.
std::vector<Update> logged_history(const Run& run);

/// Takes into the verdict that the job gave up, that its loss fell to 0, or that nothing shows it to be well.
AmpResult with_what_logs_say(AmpResult amp, const Run& run);

/// Whether the loss of the last evaluation in the logs is NaN or Inf.
bool last_evaluation_is_broken(const Run& run);

}  // namespace ampscope
