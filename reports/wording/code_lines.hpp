// The lines of a job's code that cost time, as a person reads them.
#pragma once

#include "reports/wording/findings.hpp"

namespace ampscope::reports {

/// "in log_metrics (train.py:41), called from main (train.py:90)"
std::string line_text(const CodeLine& line);

/// Adds the finding's lines, which are not empty.
Wording with_lines(Wording wording, const Finding& finding);

}  // namespace ampscope::reports
