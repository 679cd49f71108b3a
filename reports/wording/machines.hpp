#pragma once

#include "reports/wording/findings.hpp"

namespace ampscope::reports {

/// Adds what the machine showed. Where that is the cause, its advice replaces the finding's own.
Wording with_machine(Wording wording, const MachineTrouble& machine);

}  // namespace ampscope::reports
