#include "analyzers/memory/fitting.hpp"

#include <algorithm>

#include "analyzers/base/statistics.hpp"
#include "analyzers/model/thresholds.hpp"

namespace ampscope {
namespace {

using enum MemoryRemedyKind;

struct Change {
  double batch_factor = 1;
  bool keeps_gradients = false;  ///< Through the forward pass, as accumulation does.
  double checkpointed_share = 0;
  double optimizer_factor = 1;
  double scratch_factor = 1;
};

std::int64_t most_of(const WholeStep& step, std::int64_t MemoryPoint::* part) {
  return std::ranges::max(step.points, {}, part).*part;
}

std::int64_t peak_with(const WholeStep& step, const Change& change) {
  const auto real = [](std::int64_t bytes) { return static_cast<double>(bytes); };
  const std::int64_t gradients = change.keeps_gradients ? most_of(step, &MemoryPoint::gradients) : 0;
  // Blocks fill from the first and empty from the last, so the first ones are the longest alive.
  const double checkpointed = change.checkpointed_share * real(most_of(step, &MemoryPoint::recomputable));
  double peak = 0;
  for (const MemoryPoint& each : step.points) {
    peak = std::max(peak, real(each.total()) + real(std::max<std::int64_t>(0, gradients - each.gradients)) +
                              real(each.of_batch) * (change.batch_factor - 1) -
                              std::min(real(each.recomputable), checkpointed) +
                              real(each.optimizer) * (change.optimizer_factor - 1) +
                              real(each.scratch) * (change.scratch_factor - 1));
  }
  return std::llround(std::min(peak, 0x1p60));
}

std::int64_t usable(std::int64_t room) {
  return room - std::max(thresholds::kLeastMemoryMargin, scaled_by(room, thresholds::kMemoryMargin));
}

MemoryRemedy judge(const WholeStep& step, std::int64_t room, MemoryRemedy remedy, Change change) {
  remedy.peak = peak_with(step, change);
  change.keeps_gradients = change.keeps_gradients || step.may_keep_gradients;
  remedy.fits = peak_with(step, change) <= usable(room);
  return remedy;
}

/// The last size from 1 to `most` that fits, or else 1. It lies at the very edge, and another size cuts the
/// cache into other pieces, so it gets the margin twice: a Llama's can take 15% of the room.
template <typename Judge>
MemoryRemedy largest(std::int64_t most, std::int64_t room, Judge judged) {
  std::int64_t low = 1;
  for (std::int64_t high = most; low < high;) {
    const std::int64_t middle = low + (high - low + 1) / 2;
    if (judged(middle, usable(room)).fits) {
      low = middle;
    } else {
      high = middle - 1;
    }
  }
  return judged(low, room);
}

std::optional<MemoryRemedy> smaller_batch(const WholeStep& step, std::int64_t room, std::int64_t samples) {
  if (samples < 2) return std::nullopt;
  return largest(samples - 1, room, [&](std::int64_t size, std::int64_t within) {
    return judge(step, within, {micro_batch, size},
                 {.batch_factor = share(size, samples), .keeps_gradients = true});
  });
}

/// Whether the user can name the first few: the blocks are one list, and the framework has no single switch.
bool can_checkpoint_some(const TracedStep& traced, const std::vector<MemoryHolder>& blocks,
                         const JobSettings& job) {
  const auto list_of = [](const MemoryHolder& block) {
    return block.name.substr(0, block.name.rfind('.') + 1);
  };
  return traced.trace->is_complete && std::ssize(blocks) == traced.trace->blocks &&
         job.framework != Framework::transformers && job.framework != Framework::torchtitan &&
         std::ranges::all_of(
             blocks, [&](const MemoryHolder& each) { return list_of(each) == list_of(blocks.front()); });
}

std::optional<MemoryRemedy> fewest_checkpoints(const WholeStep& step, std::int64_t room,
                                               const TracedStep& traced, const JobSettings& job) {
  if (traced.trace->blocks == 0) return std::nullopt;
  const std::vector<MemoryHolder> blocks = traced.holders_of(HolderKind::block);
  const bool can_choose = can_checkpoint_some(traced, blocks, job);
  std::int64_t all = 0;
  for (const MemoryHolder& block : blocks) all += block.bytes;
  std::vector<std::string> names;
  std::int64_t so_far = 0;
  for (const MemoryHolder& block : blocks) {
    names.push_back(block.name);
    so_far += block.bytes;
    MemoryRemedy some =
        judge(step, room, {checkpointing, names.size()}, {.checkpointed_share = share(so_far, all)});
    if (!can_choose || !some.fits) continue;
    some.modules = std::move(names);
    return some;
  }
  return judge(step, room, {.kind = checkpointing, .size = traced.trace->blocks, .modules = std::move(names)},
               {.checkpointed_share = 1});
}

/// ZeroRedundancyOptimizer keeps less state than its weights call for, and Megatron's distributed optimizer
/// has copies of only some weights.
bool replicates_optimizer(const WholeStep& step, const MemoryTrace& trace, const JobSettings& job) {
  const std::int64_t trainable = trace.trainable.value_or(0);
  const bool is_megatron = job.framework == Framework::megatron || job.framework == Framework::megatron_core;
  return job.sharding.value_or(Sharding::zero0) == Sharding::zero0 &&
         share(most_of(step, &MemoryPoint::optimizer), trainable * trace.optimizer_states.value_or(0)) >
             0.75 &&
         !(is_megatron && trainable <= step.points.back().parameters);
}

}  // namespace

bool Fitting::is_tight() const { return needed > usable(room); }

std::optional<Fitting> find_fitting(const TracedStep& step, std::int64_t room, std::int64_t requested,
                                    const JobSettings& job, int data_ranks) {
  const std::optional<WholeStep> whole = whole_step(step, requested);
  if (!whole) return std::nullopt;
  Fitting fitting{.trace = *step.trace,
                  .room = room,
                  .needed = peak_with(*whole, {}),
                  .lasting = whole->points.back().parameters + most_of(*whole, &MemoryPoint::gradients) +
                             most_of(*whole, &MemoryPoint::optimizer),
                  .is_estimate = whole->is_estimate};
  const auto offer = [&fitting](const std::optional<MemoryRemedy>& remedy) {
    const std::int64_t least =
        scaled_by(fitting.needed, remedy && remedy->fits ? 0 : thresholds::kLargeShare);
    if (remedy && fitting.needed - remedy->peak > least) fitting.remedies.push_back(*remedy);
  };
  offer(smaller_batch(*whole, room, step.trace->samples.value_or(0)));
  offer(fewest_checkpoints(*whole, room, step, job));
  if (data_ranks > 1 && replicates_optimizer(*whole, *step.trace, job)) {
    const double part = 1.0 / data_ranks;
    offer(judge(*whole, room, {shard_optimizer, data_ranks},
                {.optimizer_factor = part, .scratch_factor = part}));
  }
  if (!step.trace->steps_in_place && step.trace->optimizer_states >= 2)
    offer(judge(*whole, room, {fuse_optimizer}, {.scratch_factor = 0}));
  std::ranges::stable_partition(fitting.remedies, &MemoryRemedy::fits);
  return fitting;
}

std::int64_t room_for_varying_batches(std::int64_t room) { return usable(room); }

std::optional<MemoryRemedy> largest_batch(const TracedStep& step, MemoryRemedyKind unit, std::int64_t room,
                                          std::int64_t run_peak) {
  const std::int64_t traced = (unit == micro_batch ? step.trace->samples : step.trace->elements).value_or(0);
  const std::optional<WholeStep> whole = step.trace->is_complete ? whole_step(step, 0) : std::nullopt;
  if (!whole || traced < 1 || most_of(*whole, &MemoryPoint::activations) == 0) return std::nullopt;
  const std::int64_t beyond = std::max<std::int64_t>(0, run_peak - peak_with(*whole, {}));
  const double heaviest = 1 + share(beyond, most_of(*whole, &MemoryPoint::of_batch));
  const MemoryRemedy remedy =
      largest(std::int64_t{1} << 40, room, [&](std::int64_t size, std::int64_t within) {
        return judge(*whole, within, {unit, size}, {.batch_factor = heaviest * share(size, traced)});
      });
  return remedy.fits && most_of(*whole, &MemoryPoint::of_batch) > 0 ? std::optional(remedy) : std::nullopt;
}

}  // namespace ampscope
