// The sentences of `ampscope diff`.
#pragma once

#include <string>
#include <vector>

#include "analyzers/diff/diff.hpp"

namespace ampscope::reports {

/// "different, from step 0, in the forward pass of blocks.0"
std::string headline_of(const Diff& diff);
/// "Step 3, rank 1: ..."
std::string message_of(const Difference& difference, const Diff& diff);
/// What stands on the verdict, after the differences, and what to do next.
std::vector<std::string> remarks_on(const Diff& diff);
/// What the verdict does not cover.
std::vector<std::string> limits_of(const Diff& diff);
std::string why_no_verdict(const Diff& diff);
/// "37%", "0.42%", "6.1e-08"
std::string error_text(double relative_error);

}  // namespace ampscope::reports
