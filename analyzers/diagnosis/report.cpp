#include "analyzers/diagnosis/report.hpp"

#include <algorithm>
#include <utility>

#include "analyzers/endings/standings.hpp"
#include "analyzers/model/thresholds.hpp"
#include "analyzers/network/network.hpp"

namespace ampscope {

bool Report::shows(Needs needs) const {
  const auto any_rank = [this](auto holds) { return std::ranges::any_of(run.traced_ranks(), holds); };
  switch (needs) {
    case Needs::lanes:
      return !lanes.empty();
    case Needs::steps:
      return summary.split.has_value();
    case Needs::kernels:
      return std::ranges::any_of(
          lanes, [](const LaneResult& each) { return each.steps && !each.lane->idle.empty(); });
    case Needs::comm:
      // A job of one rank has no communication to get wrong.
      return exposure || (summary.split && run.world_size == 1);
    case Needs::ranks:
      return exposure && exposure->wait && !run.notes.has("ranks_missing");
    case Needs::matches:
      return std::ranges::any_of(run.matches, [](const Match& match) { return match.bytes.has_value(); });
    case Needs::baseline:
      return exposure && std::ranges::any_of(bandwidth, [](const BandwidthRow& row) {
               return row.baseline_busbw && !row.lower_bound;
             });
    case Needs::liveness:
      return shows(Needs::endings) || std::ranges::any_of(run.ranks, has_dump);
    case Needs::endings:
      return endings.last.state != EndState::unknown || any_rank([](const Rank& rank) {
               return rank.traced->shows.liveness && (rank.span || rank.stop.ending.time);
             });
    case Needs::compiler:
      return shows(Needs::log) || run.job.marks_pauses;
    case Needs::log:
      return std::ranges::any_of(run.ranks, [](const Rank& rank) {
        return std::ranges::any_of(rank.logs, [](const Log& log) { return !log.events.empty(); });
      });
    case Needs::losses:
      return std::ranges::any_of(learning.losses, [](const JobLoss& loss) {
        return loss.readings.size() > kFewestReadingsBeforeASpike;
      });
    case Needs::weights:
      return rounding.lost_share.has_value();
    case Needs::outcomes:
      return amp.verdict != AmpVerdict::unknown;
    case Needs::checksums:
      // A job of one rank, or one that shards every weight, has no replicas to part.
      return (correctness.replicas.has_digests && !run.notes.has("ranks_missing")) ||
             correctness.replicas.parameters > 0 ||
             any_rank([](const Rank& rank) { return !rank.numerics.checksums.empty(); });
    case Needs::batches:
      return correctness.data.has_digests;
    case Needs::parameters:
      return correctness.training.follows_weights;
    case Needs::resumes:
      return correctness.resumes.was_checked || shows(Needs::losses);
    case Needs::few_steps:
      return summary.steps - summary.warm_up >= 2;
    case Needs::many_steps:
      return std::cmp_greater_equal(summary.steps - summary.warm_up - summary.sampled,
                                    2 * thresholds::kFewestStepsOfAPace);
    case Needs::modules:
      return modules.source == ModuleSource::hook;
    case Needs::memory:
      return any_rank([](const Rank& rank) {
        std::size_t readings = 0;
        for (std::size_t step = 0; step < rank.usage.size(); ++step)
          readings += rank.steps[step].steady && rank.usage[step].held_memory ? 1 : 0;
        return readings >= thresholds::kFewestMemoryReadings;
      });
    case Needs::benchmark:
      return (run.job.tests_links && !network->links.tests.empty()) ||
             std::ranges::any_of(run.ranks, [](const Rank& rank) {
               return std::ranges::any_of(rank.logs, [](const Log& log) { return !log.samples.empty(); });
             });
    case Needs::nccl_log:
      return !network->setup.hosts.empty();
    case Needs::links:
      return !network->links.tests.empty() || network->groups.compared > 0;
    case Needs::precision:
      return summary.split && hotspots.reduced_precision_share;
  }
  return false;
}

}  // namespace ampscope
