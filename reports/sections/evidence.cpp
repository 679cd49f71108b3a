// Where on the page each kind of finding has its evidence.
#include "reports/sections/topic.hpp"

namespace ampscope::reports {
namespace {

std::vector<const Topic*> topics_of(FindingId id) {
  using enum FindingId;
  switch (id) {
    case hang:
    case stalled:
    case rank_failed:
      return {&kEnding, &kUnfinished};
    case collective_mismatch:
      return {&kUnfinished, &kBandwidth};
    case restart:
      return {&kAttempts, &kEnding};
    case no_communication:
      return {&kSteps, &kHotspots, &kQuality};
    case straggler:
      return {&kSteps, &kHeatMap, &kTimeline};
    case unbalanced_stages:
    case pipeline_bubble:
      return {&kPipeline, &kTimeline};
    case uneven_experts:
      return {&kCommunication, &kHeatMap, &kTimeline};
    case slow_network:
    case benchmark_failed:
      return {&kBandwidth, &kEnding};
    case reduction_every_micro_batch:
    case single_bucket:
    case small_buckets:
    case fp32_gradients:
      return {&kBuckets, &kCommunication, &kTimeline};
    case exposed_comm:
    case environment:
    case overlap_slowdown:
      return {&kSteps, &kCommunication, &kTimeline};
    case slow_input:
    case launch_bound:
    case synchronisation:
      return {&kSteps, &kTimeline, &kCriticalPath};
    case scale_collapse:
    case scale_unstable:
    case incurable_overflow:
    case skip_disagreement:
    case periodic_skips:
    case scheduler_on_skips:
    case never_updated:
      return {&kOverflows, &kLearning, &kRanges};
    case loss_spike:
    case updates_lost:
      return {&kLearning};
    case ranks_diverged:
    case duplicate_data:
    case not_training:
    case bad_resume:
      return {&kCorrectness, &kLearning, &kAttempts};
    case stalls:
    case slowdown:
    case recompiles:
      return {&kRunTime, &kHeatMap};
    case slow_module:
      return {&kModules};
    case fp32_matmul:
      return {&kHotspots};
    case memory_growth:
      return {&kMemory};
    case network_setup:
      return {&kNccl};
    case slow_link:
      return {&kLinks, &kBandwidth};
  }
  return {};
}

}  // namespace

std::vector<const Topic*> evidence_topics(const Finding& finding) {
  std::vector<const Topic*> topics = topics_of(finding.id);
  if (finding.cause == Cause::gpu_memory || finding.cause == Cause::host_memory)
    topics.insert(topics.begin(), &kMemory);
  if (finding.machine && finding.machine->cause) topics.insert(topics.begin(), &kMachines);
  return topics;
}

}  // namespace ampscope::reports
