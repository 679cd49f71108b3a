// The sentences of findings.
#pragma once

#include <string>
#include <vector>

#include "analyzers/diagnosis/finding.hpp"

namespace ampscope::reports {

struct Wording {
  std::string message;  ///< What happens.
  std::string advice;   ///< What to do.
  std::vector<std::string> evidence;
};

/// The advice is in the terms of this job.
Wording word(const Finding& finding, const JobSettings& job);

}  // namespace ampscope::reports
