#include "analyzers/memory/memory_use.hpp"

#include <algorithm>
#include <map>

#include "analyzers/base/statistics.hpp"

namespace ampscope {
namespace {

std::optional<std::int64_t> highest_peak(const Rank& rank, bool after_warm_up) {
  std::optional<std::int64_t> peak;
  for (std::size_t step = 0; step < rank.usage.size(); ++step) {
    if (!after_warm_up || rank.steps[step].number > 0) peak = std::max(peak, rank.usage[step].peak_memory);
  }
  return peak;
}

/// Outside a traced step only the census is known. In a pass, all that has come since the last step's end
/// counts as activations.
std::optional<MemoryPoint> split_at(const FailedAllocation& moment, const Rank& rank) {
  const std::vector<TracedStep> steps = traced_steps(rank.memory);
  if (!steps.empty() && !steps.back().trace->is_complete && steps.back().trace->step == moment.step)
    return steps.back().points.back();
  if (!moment.allocated || !moment.parameters) return std::nullopt;
  MemoryPoint point{.step = moment.step,
                    .phase = moment.phase,
                    .module = moment.module,
                    .parameters = *moment.parameters,
                    .gradients = moment.gradients.value_or(0),
                    .optimizer = moment.optimizer.value_or(0)};
  point.other = std::max<std::int64_t>(0, *moment.allocated - point.total());
  const bool is_in_a_pass =
      moment.phase == MemoryPhase::forward || moment.phase == MemoryPhase::backward || !moment.module.empty();
  const auto held =
      std::find_if(rank.usage.rbegin(), rank.usage.rend(), [](auto& each) { return each.held_memory; });
  if (!is_in_a_pass || steps.empty() || held == rank.usage.rend()) return point;
  const MemoryPoint& end = steps.back().points.back();
  const std::int64_t at_rest = *held->held_memory - end.parameters - end.gradients - end.optimizer;
  point.activations = std::clamp<std::int64_t>(point.other - at_rest, 0, point.other);
  point.other -= point.activations;
  return point;
}

RankMemory memory_of(const Rank& rank) {
  RankMemory memory{.rank = rank.number, .peak = highest_peak(rank, false), .step = usual_step(rank.memory)};
  for (const Log& log : rank.logs) {
    if (memory.step) break;
    memory.step = usual_step(log.memory);
    memory.is_snapshot = memory.step.has_value();
  }
  if (memory.step) {
    memory.split = memory.step->peak();
    memory.foreign = memory.step->foreign();
    memory.room = memory.step->room();
    // An allocator that has emptied its cache since the peak no longer shows what it had then.
    if (const auto reserved = memory.step->trace->reserved; reserved >= memory.split->total())
      memory.cached = *reserved - memory.split->total();
    memory.peak = std::max(memory.peak.value_or(0), memory.split->total());
  }
  const FailedAllocation* fatal = fatal_allocation(rank);
  memory.caught_failures = std::ssize(rank.memory.failures) - (fatal != nullptr ? 1 : 0);
  if (!rank.memory.host.empty()) memory.host = rank.memory.host.back();
  if (fatal == nullptr || !fatal->allocated) return memory;
  memory.peak = std::max(memory.peak, fatal->allocated);
  if (const auto split = split_at(*fatal, rank);
      split && (!memory.split || split->total() >= memory.split->total())) {
    memory.split = split;
    memory.is_at_failure = true;
    memory.cached = std::max<std::int64_t>(0, fatal->reserved.value_or(0) - *fatal->allocated);
    if (fatal->device_total && fatal->device_free && fatal->reserved)
      memory.foreign =
          std::max<std::int64_t>(0, *fatal->device_total - *fatal->device_free - *fatal->reserved);
  }
  return memory;
}

/// Whether many steps differ from the one before. The short batch at the end of an epoch does not count.
bool has_varying_batches(const Rank& rank) {
  std::size_t changes = 0;
  for (std::size_t step = 1; step < rank.usage.size(); ++step)
    changes += rank.usage[step].elements != rank.usage[step - 1].elements ? 1 : 0;
  return 4 * changes > rank.usage.size();
}

std::optional<MemoryRemedy> spare_batch(const Run& run) {
  constexpr double kClearlyMore = 1.25;
  std::optional<MemoryRemedy> least;
  for (const Rank& rank : run.traced_ranks()) {
    const std::optional<TracedStep> step = usual_step(rank.memory);
    if (!step || !step->room() || !rank.memory.failures.empty() ||
        growth_before_the_end(rank, MemoryPlace::gpu))
      return std::nullopt;
    const std::int64_t room =
        has_varying_batches(rank) ? room_for_varying_batches(*step->room()) : *step->room();
    const auto own =
        largest_batch(*step, MemoryRemedyKind::micro_batch, room, highest_peak(rank, true).value_or(0));
    if (!own || share(*own->size, *step->trace->samples) < kClearlyMore) return std::nullopt;
    if (!least || own->size < least->size) least = own;
  }
  return least;
}

/// Stacks count for the innermost of the user's own lines.
std::vector<MemoryHolder> lines_of(const TracedStep& step) {
  std::map<std::optional<Frame>, MemoryHolder> by_source;
  for (const MemoryHolder& each : step.holders_of(HolderKind::line)) {
    const auto [place, is_new] = by_source.try_emplace(source_of(each), each);
    if (is_new) continue;
    place->second.bytes += each.bytes;
    place->second.count += each.count;
  }
  std::vector<MemoryHolder> lines;
  lines.reserve(by_source.size());
  for (auto& [source, holder] : by_source) lines.push_back(std::move(holder));
  std::ranges::stable_sort(lines, std::greater(), &MemoryHolder::bytes);
  return lines;
}

std::shared_ptr<const GpuShortage> shortage_in_snapshots(const Run& run) {
  for (const Rank& rank : run.ranks) {
    for (const Log& log : rank.logs) {
      if (!log.memory.failures.empty())
        return std::make_shared<const GpuShortage>(
            shortage_in_snapshot(rank.number, log.memory.failures.back()));
    }
  }
  return nullptr;
}

}  // namespace

void explain_shortages(const Run& run, const Layout& layout, Endings& endings) {
  const auto explain = [&](JobEnd& end, std::span<const Rank> ranks) {
    end.gpu_shortage = find_gpu_shortage(end, ranks, run, layout);
    end.host_shortage = find_host_shortage(end, ranks);
  };
  explain(endings.last, run.traced_ranks());
  for (FailedAttempt& attempt : endings.earlier) {
    explain(attempt.end, attempt.is_logged ? std::span<const Rank>()
                                           : run.earlier_attempts[static_cast<std::size_t>(attempt.number)]);
  }
}

MemoryUse measure_memory(const Run& run, const JobEnd& end) {
  MemoryUse use{.shortage = end.gpu_shortage ? end.gpu_shortage : shortage_in_snapshots(run)};
  for (const Rank& rank : run.ranks) {
    if (RankMemory memory = memory_of(rank); memory.peak || memory.host)
      use.ranks.push_back(std::move(memory));
  }
  if (use.shortage) use.peak = use.shortage->allocator.allocated;
  if (use.ranks.empty()) return use;
  for (const RankMemory& each : use.ranks) use.peak = std::max(use.peak, each.peak);
  use.fullest = std::ranges::max(use.ranks, {}, [&use](const RankMemory& each) {
    return std::pair(use.shortage && use.shortage->rank == each.rank, each.peak);
  });
  if (use.fullest.step) use.lines = lines_of(*use.fullest.step);
  if (!use.shortage) use.spare = spare_batch(run);
  return use;
}

}  // namespace ampscope
