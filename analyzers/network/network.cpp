#include "analyzers/network/network.hpp"

namespace ampscope {

NetworkFigures measure_network(const Run& run, const Layout& layout,
                               const std::vector<LinkSample>& baseline_links) {
  const std::vector<LinkSample> own = link_samples_of(run);
  return {.setup = describe_nccl(run),
          .links = survey_links(own.empty() ? baseline_links : own),
          .links_are_the_baselines = own.empty(),
          .groups = run.job.tests_links ? GroupComparison() : compare_groups(run, layout)};
}

}  // namespace ampscope
