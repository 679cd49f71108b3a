// The changes that can be made to a step's graph. Each takes a graph as it was built, or as those above it
// here have left it.
#pragma once

#include <span>

#include "analyzers/replay/change.hpp"
#include "analyzers/replay/workload.hpp"

namespace ampscope {

void speed_up(StepGraph& graph, const SpeedUp& change);

/// Takes out what a rank loses against its peers in most steps, and its stalls in single ones. Chance
/// differences stay. If `only` is not empty, of those ranks alone.
void remove_stragglers(std::vector<StepGraph>& steps, std::span<const RankNumber> only);

/// Sets Operation::gathers_again.
void mark_second_gathers(StepGraph& graph);
/// `host_work` is what launching each of them took.
void remove_second_gathers(StepGraph& graph, double host_work);

/// Only the last micro-batch then reduces, unless the rounds are a closure's.
void set_micro_batches(StepGraph& graph, const Workload& workload, int micro_batches);
void scale_optimizer(StepGraph& graph, double factor);

/// These take the number of rounds that the graph has now. The first adds work among each round's gradients.
void add_work_to_rounds(StepGraph& graph, int rounds, double more);
/// The new operations have no transfer time yet.
void replace_buckets(StepGraph& graph, int rounds, std::span<const Payload> buckets, bool waits_for_each);

/// Whether the messages form chains of stages, with one each way for each chunk.
bool has_plain_pipeline(const StepGraph& graph, int chunks);
/// Whether its stages begin backward before they have ended forward.
bool alternates_passes(const Workload& workload);
/// Splits the same batch into another number of chunks. A message's `latency` does not shrink with it.
void set_chunks(StepGraph& graph, const Workload& workload, int chunks, double latency);

}  // namespace ampscope
