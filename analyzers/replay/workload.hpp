// A recorded run, reduced to the work that stays the same when its communication changes.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "analyzers/measure/exposure.hpp"
#include "analyzers/replay/bucketing.hpp"
#include "analyzers/replay/link_model.hpp"

namespace ampscope {

/// One rank's step in nanoseconds, as it would be with no collective beside it and none to wait for.
struct RankWork {
  RankNumber rank;
  double total = 0;
  double window = 0;       ///< From the first gradient to the last.
  double trailing = 0;     ///< After the last gradient, and not waiting for it to be reduced.
  double micro_batch = 0;  ///< What one more would add.
};

/// A collective that reduces no gradients.
struct OtherCollective {
  CollectiveOp op = CollectiveOp::unknown;
  double bytes = 0;
};

struct Workload {
  std::vector<std::vector<RankWork>> steps;  ///< An even sample of the steady steps, each by rank.
  std::vector<Payload> gradients;            ///< In the order of arrival. Empty if none was marked.
  std::vector<Payload> buckets;              ///< As recorded.
  /// The rule that gives the recorded buckets; for another strategy than DDP, only its order counts.
  std::optional<BucketRule> rule;

  int ranks = 1;
  int ranks_traced = 1;
  int rounds = 1;            ///< How often a step reduces the same buckets.
  bool has_closure = false;  ///< The rounds are its evaluations, which accumulation leaves as they are.
  std::optional<int> micro_batches;

  std::string comm_dtype;
  JobSettings job;
  bool on_gpu = false;

  /// Nothing on one rank. Without sizes, each bucket's `bytes` stand for its time on a link of a byte a
  /// nanosecond.
  std::optional<LinkFit> fit;
  bool sizes_known = true;
  std::optional<double> measured_slowdown;

  std::vector<OtherCollective> others;  ///< Of the usual step.
  double other_exposed = 0;

  /// How much longer compute takes while this link is busy.
  double slowdown(const std::optional<LinkModel>& link) const;
};

/// Nothing if no steady step reduces gradients by allreduce.
std::optional<Workload> extract_workload(const Run& run, const std::optional<Exposure>& exposure);

}  // namespace ampscope
