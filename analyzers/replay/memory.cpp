// What a change does to a rank's memory, as far as the sizes of its collectives tell.
#include <algorithm>

#include "analyzers/base/statistics.hpp"
#include "analyzers/replay/edits.hpp"
#include "analyzers/replay/predictor.hpp"

namespace ampscope {
namespace {

struct Shards {
  double gathered_again = 0;
  double largest_gather = 0;
  double gradients = 0;  ///< Whole, in the type that they are reduced in.
  int ranks = 1;
};

/// Of the rank that has the most.
Shards shards_of(const Workload& workload) {
  const StepGraph& graph = workload.usual_step();
  std::vector<Shards> ranks(graph.ranks.size());
  for (const Operation& each : graph.operations) {
    for (const Member& member : each.members) {
      Shards& own = ranks[member.rank];
      if (each.gathers_again) {
        own.gathered_again += each.bytes / workload.micro_batches.value_or(1);
        own.largest_gather = std::max(own.largest_gather, each.bytes);
      }
      if (each.purpose != Purpose::gradients || each.op != CollectiveOp::reducescatter) continue;
      own.gradients += each.bytes / workload.rounds;
      own.ranks = std::max(1, each.ranks.value_or(workload.ranks));
    }
  }
  return std::ranges::max(ranks, {}, [](const Shards& each) { return each.gathered_again + each.gradients; });
}

}  // namespace

MemoryChange memory_change_of(const Workload& workload, const Change& change) {
  const Shards shards = shards_of(workload);
  MemoryChange memory;
  // One unit at a time is gathered in any case.
  if (change.without_resharding && shards.gathered_again > 0)
    memory.gathered_weights = std::llround(shards.gathered_again - shards.largest_gather);
  const double growth = share(change.ranks.value_or(workload.ranks), workload.ranks);
  const double shard = shards.gradients / shards.ranks;
  if (growth != 1 && workload.shards_with_data_ranks && shard > 0) {
    // ZeRO 1 and 2 keep whole weights.
    const bool shards_weights =
        workload.job.sharding != Sharding::zero1 && workload.job.sharding != Sharding::zero2;
    memory.shards = std::llround((shards_weights ? 2 : 1) * (shard / growth - shard));
  }
  if (change.accumulate > 1 && shard > 0 && (workload.rounds > 1 || workload.micro_batches == 1))
    memory.whole_gradients = std::llround(shards.gradients - shard);
  if (change.chunks && change.chunks != workload.chunks) {
    // GPipe holds the activations of the whole batch. 1F1B's first stage holds a chunk for each stage.
    const auto held = [&](int chunks) { return share(std::min(chunks, *workload.stages), chunks); };
    memory.activations_factor =
        alternates_passes(workload) ? held(*change.chunks) / held(*workload.chunks) : 1;
  }
  return memory;
}

}  // namespace ampscope
