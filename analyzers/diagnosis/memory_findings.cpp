#include <algorithm>

#include "analyzers/diagnosis/diagnoses.hpp"
#include "analyzers/model/thresholds.hpp"

namespace ampscope {
namespace {

/// Growth is steady if each fifth of the run holds clearly more than the one before. A cache that fills, or
/// one jump, is not.
std::optional<MemoryGrowth> steady_growth(const Rank& rank, bool on_gpu) {
  constexpr std::size_t kParts = 5;
  std::vector<std::int64_t> held;
  std::vector<std::int64_t> numbers;
  for (std::size_t step = 0; step < rank.usage.size(); ++step) {
    if (!rank.steps[step].steady || !rank.usage[step].held_memory) continue;
    held.push_back(*rank.usage[step].held_memory);
    numbers.push_back(rank.steps[step].number);
  }
  if (held.size() < thresholds::kFewestMemoryReadings) return std::nullopt;
  const std::size_t width = held.size() / kParts;
  std::array<std::int64_t, kParts> levels{};
  for (std::size_t part = 0; part < kParts; ++part) {
    const auto readings = std::span(held).subspan(part * width, width);
    levels[part] = *median(std::vector(readings.begin(), readings.end()));
  }
  const std::int64_t least =
      std::max(thresholds::kLeastGrowth.on(on_gpu), scaled_by(levels.front(), thresholds::kLeastGrowthShare));
  const std::int64_t grown = levels.back() - levels.front();
  const auto stalls = [grown](std::int64_t before, std::int64_t after) {
    return after - before < grown / 10;
  };
  if (grown < least || std::ranges::adjacent_find(levels, stalls) != levels.end()) return std::nullopt;
  // Sampled steps leave gaps, so each level belongs to the middle of its own steps.
  const auto middle = [&](std::size_t part) {
    return static_cast<double>(numbers[part * width + (width - 1) / 2] + numbers[part * width + width / 2]) /
           2;
  };
  return MemoryGrowth{held.front(), held.back(), std::llround(share(grown, middle(kParts - 1) - middle(0)))};
}

}  // namespace

Findings find_memory_growth(const Figures& figures) {
  Finding finding{.id = FindingId::memory_growth};
  MemoryGrowth fastest;
  for (const Rank& rank : figures.run.ranks) {
    const auto growth = steady_growth(rank, figures.run.job.on_gpu);
    if (!growth) continue;
    finding.ranks.push_back(rank.number);
    if (finding.rank && growth->bytes_per_step <= fastest.bytes_per_step) continue;
    finding.rank = rank.number;
    fastest = *growth;
  }
  finding.details = fastest;
  return finding.rank ? Findings{finding} : Findings();
}

}  // namespace ampscope
