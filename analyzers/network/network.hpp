// All that a run shows of the network between its hosts.
#pragma once

#include "analyzers/network/group_comparison.hpp"
#include "analyzers/network/link_survey.hpp"
#include "analyzers/network/nccl_setup.hpp"

namespace ampscope {

struct NetworkFigures {
  NcclSetup setup;
  LinkSurvey links;
  bool links_are_the_baselines = false;
  GroupComparison groups;
};

/// `baseline_links` count only if the run has timed none itself.
NetworkFigures measure_network(const Run& run, const Layout& layout,
                               const std::vector<LinkSample>& baseline_links);

}  // namespace ampscope
