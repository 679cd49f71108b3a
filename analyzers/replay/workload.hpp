// A recorded run, as the graphs of some of its steps and what is needed to change them.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "analyzers/measure/exposure.hpp"
#include "analyzers/measure/pipeline.hpp"
#include "analyzers/replay/bucketing.hpp"
#include "analyzers/replay/graph.hpp"
#include "analyzers/replay/link_model.hpp"

namespace ampscope {

struct Workload {
  /// A sample of the steady steps, and never none. A trace without steps is one step.
  std::vector<StepGraph> steps;
  std::size_t steady_steps = 0;  ///< That the sample was drawn from.
  /// Where the hook marks modules only in steps that are not steady, those.
  std::vector<StepGraph> steps_with_modules;

  /// These four are of a job that reduces whole gradients.
  std::vector<Payload> gradients;  ///< In the order of arrival. Empty if none was marked.
  std::vector<Payload> buckets;    ///< As recorded.
  /// The rule that gives the recorded buckets; for another strategy than DDP, only its order counts.
  std::optional<BucketRule> rule;
  bool waits_for_each_bucket = false;

  int ranks = 1;
  int ranks_traced = 1;
  /// The size of the groups that grow with the job, in which gradients are reduced. Nothing if it has none.
  std::optional<int> data_ranks;
  bool is_sharded = false;
  bool shards_with_data_ranks = false;  ///< In HSDP, more ranks make more replicas, and no smaller shards.
  std::optional<int> stages;
  std::optional<int> chunks;
  int rounds = 1;            ///< How often a step reduces the same buckets.
  bool has_closure = false;  ///< The rounds are its evaluations, which accumulation leaves as they are.
  std::optional<int> micro_batches;

  std::string comm_dtype;
  JobSettings job;
  bool on_gpu = false;

  std::map<Purpose, LinkFit> fits;
  /// That of the gradients, or else of the purpose that moves the most. Nothing on one rank.
  std::optional<LinkFit> fit;
  bool sizes_known = true;
  /// Some groups lie within a machine and some do not, and a new link is taken to be the one between
  /// machines.
  bool has_two_links = false;
  std::optional<double> measured_slowdown;

  bool has_steps() const { return steps.front().number.has_value(); }
  /// The step that stands for all in questions about the job's structure.
  const StepGraph& usual_step() const { return steps[steps.size() / 2]; }
  std::optional<LinkModel> recorded_link() const { return fit ? std::optional(fit->link) : std::nullopt; }
  /// How much longer compute takes while this link is busy.
  double slowdown(const std::optional<LinkModel>& link) const;
};

/// Nothing if no rank shows its work in a steady step.
std::optional<Workload> extract_workload(const Run& run, const Layout& layout,
                                         const std::optional<Exposure>& exposure,
                                         const std::optional<PipelineResult>& pipeline);

}  // namespace ampscope
