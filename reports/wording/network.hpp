// The words about the network that findings and sections share.
#pragma once

#include <string>

#include "analyzers/network/link_survey.hpp"
#include "analyzers/network/nccl_setup.hpp"

namespace ampscope::reports {

/// For a finding that one slow link could also explain.
std::string hidden_link_text();

/// "node-3", or "rank 3"
std::string end_name(const LinkEnd& end);

/// "NCCL_ALGO is Ring on hosts a and b, and not set on host c."
std::string difference_text(const HostDifference& difference);

}  // namespace ampscope::reports
