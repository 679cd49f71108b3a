#include "analyzers/memory/growth.hpp"

#include <algorithm>
#include <span>

#include "analyzers/base/statistics.hpp"
#include "analyzers/memory/traced_step.hpp"
#include "analyzers/model/thresholds.hpp"

namespace ampscope {
namespace {

struct Reading {
  std::int64_t step = 0;
  std::int64_t bytes = 0;
};

struct Series {
  MemoryPlace place = MemoryPlace::gpu;
  bool is_copying = false;
  std::vector<Reading> readings;
};

/// The memory that a step's usage gives is the GPU's, or else the process's.
std::vector<Series> series_of(const Rank& rank, bool on_gpu, bool steady_only) {
  Series held{on_gpu ? MemoryPlace::gpu : MemoryPlace::process};
  for (std::size_t step = 0; step < rank.usage.size(); ++step) {
    if (rank.usage[step].held_memory && (rank.steps[step].steady || !steady_only))
      held.readings.push_back({rank.steps[step].number, *rank.usage[step].held_memory});
  }
  Series process{MemoryPlace::process};
  Series workers{MemoryPlace::workers};
  Series copies{MemoryPlace::workers, true};
  for (const HostMemory& each : rank.memory.host) {
    const Step* step = rank.find_step(each.step);
    if (step == nullptr || step->warm_up) continue;
    if (each.resident && on_gpu) process.readings.push_back({each.step, *each.resident});
    if (each.workers_resident) workers.readings.push_back({each.step, *each.workers_resident});
    if (each.worker_private) copies.readings.push_back({each.step, *each.worker_private * each.workers});
  }
  return {std::move(held), std::move(process), std::move(workers), std::move(copies)};
}

std::int64_t least_growth(const Series& series) {
  return thresholds::kLeastGrowth.on(series.place == MemoryPlace::gpu);
}

/// Growth is steady if each fifth of the steps holds clearly more than the one before. A cache that fills, or
/// one jump, is not.
std::optional<MemoryGrowth> steady(std::span<const Reading> readings, std::int64_t least) {
  constexpr std::int64_t kParts = 5;
  if (readings.size() < thresholds::kFewestMemoryReadings) return std::nullopt;
  const std::int64_t steps = readings.back().step - readings.front().step + 1;
  std::array<std::vector<std::int64_t>, kParts> sizes;
  std::array<std::vector<double>, kParts> numbers;
  for (const Reading& each : readings) {
    const auto part = static_cast<std::size_t>((each.step - readings.front().step) * kParts / steps);
    sizes[part].push_back(each.bytes);
    numbers[part].push_back(static_cast<double>(each.step));
  }
  if (std::ranges::any_of(sizes, &std::vector<std::int64_t>::empty)) return std::nullopt;
  std::array<std::int64_t, kParts> levels{};
  std::ranges::transform(sizes, levels.begin(), [](const auto& part) { return *median(part); });
  const std::int64_t grown = levels.back() - levels.front();
  const auto stalls = [grown](std::int64_t before, std::int64_t after) {
    return after - before < grown / 10;
  };
  if (grown < std::max(least, scaled_by(levels.front(), thresholds::kLeastGrowthShare)) ||
      std::ranges::adjacent_find(levels, stalls) != levels.end())
    return std::nullopt;
  const double between = *median(numbers.back()) - *median(numbers.front());
  return MemoryGrowth{.first = readings.front().bytes,
                      .last = readings.back().bytes,
                      .bytes_per_step = std::llround(share(grown, between)),
                      .first_step = readings.front().step};
}

/// The last readings never fall, and have risen several times, up to the end. One jump does not count.
std::optional<MemoryGrowth> rising_to_the_end(std::span<const Reading> readings) {
  // Small tensors come and go.
  constexpr std::int64_t kNoise = 64 << 10;
  std::vector<std::int64_t> rises;
  const Reading* first = nullptr;
  const Reading* last = nullptr;
  for (std::size_t index = readings.size(); index-- > 1;) {
    const std::int64_t rise = readings[index].bytes - readings[index - 1].bytes;
    if (rise < -kNoise) break;
    if (rise < kNoise) continue;
    // A rise long before the others, or of another size, has another reason.
    const std::int64_t pause = first != nullptr ? first->step - readings[index].step : 0;
    if (rises.size() > 1 && (pause > last->step - first->step || rise > 8 * std::ranges::max(rises))) break;
    rises.push_back(rise);
    first = &readings[index - 1];
    if (last == nullptr) last = &readings[index];
  }
  if (rises.size() < 2) return std::nullopt;
  const std::int64_t grown = last->bytes - first->bytes;
  const std::int64_t steps = std::max<std::int64_t>(1, last->step - first->step);
  const bool has_stopped = readings.back().step - last->step > steps / std::ssize(rises) + 1;
  if (has_stopped || share(std::ranges::max(rises), grown) > 0.8) return std::nullopt;
  return MemoryGrowth{
      .first = first->bytes, .last = last->bytes, .bytes_per_step = grown / steps, .first_step = first->step};
}

/// Of the last traced step that kept anything. Those that kept far less than the growth are not its source.
std::vector<MemoryHolder> kept_by(const Rank& rank, const MemoryGrowth& growth) {
  std::vector<MemoryHolder> kept;
  for (const MemoryHolder& each : rank.memory.holders) {
    // What an evaluation kept has no stack.
    if (each.kind != HolderKind::kept || each.frames.empty() || each.bytes < growth.bytes_per_step / 5)
      continue;
    // The failure cuts the step after it short, in which a loop would drop the last step's tensors.
    const bool is_unconfirmed = rank.find_step(each.step + 1) == nullptr;
    if (!kept.empty() && kept.back().step != each.step) {
      if (is_unconfirmed && kept.back().step >= growth.first_step) break;
      kept.clear();
    }
    kept.push_back(each);
  }
  std::ranges::stable_sort(kept, std::greater(), &MemoryHolder::bytes);
  return kept;
}

MemoryGrowth completed(MemoryGrowth growth, const Series& series, const Rank& rank) {
  growth.place = series.place;
  growth.is_copying = series.is_copying;
  std::optional<std::int64_t> used;
  if (series.place == MemoryPlace::gpu) {
    growth.kept = kept_by(rank, growth);
    if (const auto step = usual_step(rank.memory)) {
      growth.limit = step->room();
      used = growth.last + step->peak().total() - step->points.back().total();
    }
  } else if (!rank.memory.host.empty()) {
    growth.limit = rank.memory.host.back().group_limit;
    used = rank.memory.host.back().group_used;
  }
  if (growth.limit && used && growth.bytes_per_step > 0)
    growth.steps_left = std::max<std::int64_t>(0, *growth.limit - *used) / growth.bytes_per_step;
  return growth;
}

}  // namespace

std::vector<MemoryGrowth> steady_growth(const Rank& rank, bool on_gpu) {
  std::vector<MemoryGrowth> found;
  const auto has = [&found](MemoryPlace place) {
    return std::ranges::count(found, place, &MemoryGrowth::place) > 0;
  };
  for (const Series& series : series_of(rank, on_gpu, true)) {
    // Tensors that are kept on a GPU keep their objects on the CPU too.
    if (has(series.place) || (series.place == MemoryPlace::process && has(MemoryPlace::gpu))) continue;
    if (const auto growth = steady(series.readings, least_growth(series)))
      found.push_back(completed(*growth, series, rank));
  }
  return found;
}

std::optional<MemoryGrowth> growth_before_the_end(const Rank& rank, MemoryPlace place) {
  const bool on_gpu = place == MemoryPlace::gpu || rank.process().device;
  for (const Series& series : series_of(rank, on_gpu, false)) {
    if (series.place != place) continue;
    std::optional<MemoryGrowth> growth = rising_to_the_end(series.readings);
    // Batches of varying size hide a slow leak from one step to the next, and it may begin late in the run.
    for (std::span<const Reading> rest = series.readings; !rest.empty(); rest = rest.last(rest.size() / 2)) {
      const auto longer = steady(rest, least_growth(series));
      if (longer && (!growth || longer->last - longer->first > growth->last - growth->first)) growth = longer;
    }
    if (growth && (place == MemoryPlace::gpu || growth->last - growth->first >= least_growth(series)))
      return completed(*growth, series, rank);
  }
  return std::nullopt;
}

}  // namespace ampscope
