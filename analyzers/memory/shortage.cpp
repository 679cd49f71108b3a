#include "analyzers/memory/shortage.hpp"

#include <algorithm>
#include <tuple>

#include "analyzers/base/statistics.hpp"
#include "analyzers/endings/messages.hpp"
#include "analyzers/endings/standings.hpp"
#include "analyzers/model/thresholds.hpp"
#include "tracer/records/text.hpp"

namespace ampscope {
namespace {

using enum ShortageCause;

/// The observer's figures are exact. Only the message says which process holds the rest.
AllocatorState state_at(const FailedAllocation& moment, const AllocatorState& told) {
  AllocatorState state{.device = moment.device,
                       .requested = moment.requested,
                       .total = moment.device_total,
                       .free = moment.device_free,
                       .limit = moment.limit,
                       .allocated = moment.allocated,
                       .others = told.others};
  if (!moment.allocated || !moment.reserved) return state;
  state.cached = std::max<std::int64_t>(0, *moment.reserved - *moment.allocated);
  if (state.total && state.free) {
    const std::int64_t foreign = *state.total - *state.free - *moment.reserved;
    state.outside = std::max<std::int64_t>({0, foreign - told.others.value_or(0), told.outside.value_or(0)});
  }
  return state;
}

bool is_fragmented(const GpuShortage& shortage) {
  const AllocatorState& state = shortage.allocator;
  const std::int64_t room = state.room().value_or(state.total.value_or(0));
  // A step that needs more than there is would only have failed a little later.
  if (shortage.fitting && shortage.fitting->needed > room) return false;
  const std::int64_t unused =
      state.allocated && state.room() ? room - *state.allocated : state.cached.value_or(0);
  return state.requested < unused && state.cached > scaled_by(room, thresholds::kFragmentedMemory);
}

/// From the moment alone.
ShortageCause cause_in_state(const GpuShortage& shortage) {
  const AllocatorState& state = shortage.allocator;
  if (shortage.is_one_tensor) return too_large;
  const std::int64_t foreign = std::max(state.others, state.outside).value_or(0);
  // With the GPU to itself, the job must at least have got this tensor.
  const bool could_fit = shortage.fitting
                             ? shortage.fitting->needed <= shortage.fitting->room + foreign
                             : state.requested <= state.free.value_or(0) + state.cached.value_or(0) + foreign;
  if (!state.is_at_its_limit() && could_fit && share(foreign, *state.total) > thresholds::kForeignMemory)
    return state.others > state.outside ? neighbour : outside_pytorch;
  return is_fragmented(shortage) ? fragmentation : too_large;
}

/// Something that sets the failure apart from the steps that fitted, and the bytes that it accounts for.
struct Difference {
  std::int64_t bytes = 0;
  ShortageCause cause = too_large;
};

Difference batch_difference(const FailedAllocation& moment, const std::optional<TracedStep>& usual) {
  const double factor = share(moment.elements.value_or(0), moment.usual_elements.value_or(0));
  if (factor < thresholds::kUnusualBatch || moment.elements <= moment.most_elements) return {};
  const bool is_traced = usual && usual->trace->is_complete;
  const std::int64_t of_batch = is_traced
                                    ? std::ranges::max(usual->points, {}, &MemoryPoint::of_batch).of_batch
                                    : scaled_by(moment.allocated.value_or(0), 1 / factor);
  // An evaluation keeps no activations, so its batch may well be larger. It counts if one tensor is too much.
  if (moment.phase == MemoryPhase::evaluation)
    return {scaled_by(std::min(moment.requested, std::int64_t{1} << 60), 1 - 1 / factor), batch};
  return {std::llround(std::min(static_cast<double>(of_batch) * (factor - 1), 0x1p60)), batch};
}

Difference foreign_difference(const AllocatorState& state, const Rank& rank) {
  std::optional<std::int64_t> least;
  for (const TracedStep& step : traced_steps(rank.memory)) {
    const auto foreign = step.trace->is_complete ? step.foreign() : std::nullopt;
    if (foreign && (!least || foreign < least)) least = foreign;
  }
  if (!least || state.is_at_its_limit()) return {};
  const std::int64_t grown = state.others.value_or(0) + state.outside.value_or(0) - *least;
  // NCCL connects its groups as they are first used, which adds a little after the first step.
  if (share(grown, *state.total) < thresholds::kFragmentedMemory) return {};
  return {grown, state.others >= grown / 2 ? neighbour : outside_pytorch};
}

std::int64_t leaked(const GpuShortage& shortage) {
  if (shortage.kept_in_evaluation) return shortage.kept_in_evaluation->bytes;
  return shortage.leak ? shortage.leak->last - shortage.leak->first : 0;
}

/// An evaluation that keeps each batch's output leaks within one step. Of that and a leak from step to step,
/// the larger stays.
void find_leak(GpuShortage& shortage, const Rank& rank) {
  shortage.leak = growth_before_the_end(rank, MemoryPlace::gpu);
  if (shortage.moment->phase != MemoryPhase::evaluation) return;
  const auto kept = std::ranges::find_if(rank.memory.holders, [&](const MemoryHolder& each) {
    return each.kind == HolderKind::kept && each.step == shortage.moment->step;
  });
  if (kept == rank.memory.holders.end() || kept->bytes <= leaked(shortage)) return;
  shortage.kept_in_evaluation = *kept;
  shortage.leak.reset();
}

/// The largest difference is the cause. With none, the moment itself must tell.
ShortageCause cause_in_recording(const GpuShortage& shortage, const Rank& rank) {
  const FailedAllocation& moment = *shortage.moment;
  const AllocatorState& state = shortage.allocator;
  // The second micro-batch is the first to run beside gradients, and the second step beside the optimizer's
  // state.
  const std::int64_t warming_up = (moment.step == 0   ? moment.gradients
                                   : moment.step == 1 ? moment.optimizer
                                                      : 0)
                                      .value_or(0);
  const Difference largest =
      std::ranges::max({Difference{warming_up}, batch_difference(moment, usual_step(rank.memory)),
                        foreign_difference(state, rank), Difference{leaked(shortage), leak}},
                       {}, &Difference::bytes);
  if (largest.cause == too_large ||
      share(largest.bytes, state.room().value_or(0)) < thresholds::kChangedMemory ||
      (shortage.is_one_tensor && largest.cause != batch))
    return cause_in_state(shortage);
  // Outputs that are joined into an ever larger tensor leave its earlier copies in the cache.
  if (largest.cause == leak && shortage.kept_in_evaluation) return leak;
  return is_fragmented(shortage) && state.cached > largest.bytes ? fragmentation : largest.cause;
}

/// What the job held at the failure beyond the traced step, at the fullest moment of the same block, or else
/// of the nearest module.
std::int64_t held_beyond(const TracedStep& step, const FailedAllocation& moment) {
  std::string failed = moment.module + '.';
  for (const MemoryHolder& block : step.holders_of(HolderKind::block)) {
    if (failed.starts_with(block.name + '.')) failed = block.name + '.';
  }
  const auto nearness = [&](const MemoryPoint& point) {
    const std::string own = point.module + '.';
    return std::tuple(point.phase == moment.phase, std::ranges::mismatch(own, failed).in1 - own.begin(),
                      point.total());
  };
  const MemoryPoint& nearest = *std::ranges::max_element(step.points, {}, nearness);
  // The first step makes the optimizer's state only at its end, and the prediction has it already.
  const std::int64_t usual = nearest.total() - nearest.optimizer + step.points.back().optimizer;
  return std::max<std::int64_t>(0, *moment.allocated + moment.requested - usual);
}

/// Keeps the remedies that address the cause.
void suit_remedies(GpuShortage& shortage, const TracedStep& step) {
  Fitting& fitting = *shortage.fitting;
  const bool is_of_the_step = shortage.cause == too_large || shortage.cause == fragmentation;
  if (!is_of_the_step || !fitting.is_tight()) fitting.remedies.clear();
  if (shortage.cause == batch && shortage.moment->phase != MemoryPhase::evaluation) {
    if (const auto limit =
            largest_batch(step, MemoryRemedyKind::batch_elements, room_for_varying_batches(fitting.room));
        limit && limit->size < shortage.moment->elements)
      fitting.remedies = {*limit};
  } else if (shortage.cause == fragmentation && !shortage.has_expandable_segments) {
    const std::int64_t peak =
        fitting.needed + (fitting.is_estimate ? 0 : held_beyond(step, *shortage.moment));
    fitting.remedies.insert(
        fitting.remedies.begin(),
        {.kind = MemoryRemedyKind::expandable_segments, .peak = peak, .fits = peak <= fitting.room});
  }
}

void add_recording(GpuShortage& shortage, const Rank& rank, const JobSettings& job, int data_ranks) {
  const FailedAllocation& moment = *shortage.moment;
  for (const MemoryHolder& each : rank.memory.holders) {
    if (each.kind == HolderKind::tensors && each.step == moment.step) shortage.tensors.push_back(each);
  }
  std::ranges::stable_sort(shortage.tensors, std::greater(), &MemoryHolder::bytes);
  find_leak(shortage, rank);
  const std::optional<TracedStep> step = usual_step(rank.memory);
  if (const auto room = shortage.allocator.room(); step && room) {
    shortage.fitting = find_fitting(*step, *room, moment.requested, job, data_ranks);
  }
  shortage.cause = cause_in_recording(shortage, rank);
  if (shortage.cause != leak) {
    shortage.leak.reset();
    shortage.kept_in_evaluation.reset();
  }
  if (shortage.fitting) suit_remedies(shortage, *step);
}

bool uses_expandable_segments(const Run& run) {
  return std::ranges::any_of(std::array{"PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF"},
                             [&run](const char* name) {
                               return contains(run.variable(name).value_or(""), "expandable_segments:True");
                             });
}

/// The deciding line may be a wrapper's, with the allocator's own in its chain.
AllocatorState state_in_messages(const JobEnd& end) {
  AllocatorState state = read_allocator_message(end.failure->first.ending.exception);
  for (const Quote& quote : end.evidence) {
    if (!state.total && contains(quote.text, "Tried to allocate")) state = read_allocator_message(quote.text);
  }
  return state;
}

/// A job that dies in its first step has shown no layout, but DDP says that it is at work.
int data_ranks_of(const Run& run, const Layout& layout) {
  if (const auto ranks = layout.size_of(GroupRole::data)) return *ranks;
  return run.job.reduction == Reduction::ddp && layout.dimensions.empty() ? run.world_size.value_or(1) : 1;
}

}  // namespace

std::optional<Frame> source_of(const MemoryHolder& holder) {
  const std::vector<Frame> frames = frames_of(holder.frames);
  const auto own = std::ranges::find_if(frames, &Frame::is_own);
  return frames.empty() ? std::nullopt : std::optional(own == frames.end() ? frames.front() : *own);
}

const FailedAllocation* fatal_allocation(const Rank& rank) {
  if (rank.memory.failures.empty() || meaning_of(rank.stop.ending.exception).cause != Cause::gpu_memory)
    return nullptr;
  const FailedAllocation& last = rank.memory.failures.back();
  return rank.steps.empty() || last.step >= rank.steps.back().number ? &last : nullptr;
}

std::shared_ptr<const GpuShortage> find_gpu_shortage(const JobEnd& end, std::span<const Rank> ranks,
                                                     const Run& run, const Layout& layout) {
  if (end.cause != Cause::gpu_memory || !end.failure) return nullptr;
  GpuShortage shortage{.step = end.step,
                       .allocator = state_in_messages(end),
                       .has_expandable_segments = uses_expandable_segments(run)};
  if (!end.ranks.empty()) shortage.rank = end.failure->first.rank;
  const auto rank = std::ranges::find(ranks, end.failure->first.rank, &Rank::number);
  if (const FailedAllocation* moment = rank != ranks.end() ? fatal_allocation(*rank) : nullptr) {
    shortage.moment = *moment;
    shortage.step = moment->step;
    shortage.allocator = state_at(*moment, shortage.allocator);
  }
  const AllocatorState& state = shortage.allocator;
  if (state.total > 0 && state.requested && !state.had_room()) {
    shortage.is_one_tensor = state.requested > std::min(state.limit.value_or(*state.total), *state.total);
    if (shortage.moment) {
      add_recording(shortage, *rank, run.job, data_ranks_of(run, layout));
    } else {
      shortage.cause = cause_in_state(shortage);
    }
  }
  return std::make_shared<const GpuShortage>(std::move(shortage));
}

GpuShortage shortage_in_snapshot(RankNumber rank, const FailedAllocation& failure) {
  GpuShortage shortage{.rank = rank, .allocator = state_at(failure, {}), .moment = failure};
  if (is_fragmented(shortage)) shortage.cause = fragmentation;
  return shortage;
}

}  // namespace ampscope
