#include "tracer/records/needed_parts.hpp"

#include <algorithm>
#include <limits>

#include "tracer/records/text.hpp"

namespace ampscope {

void NeededParts::note_the_rest(ProcessWriter& writer) const {
  writer.note("steps_left_out",
              "steps, counted on each rank, lie outside --steps or --last, and no figure covers them",
              steps_passed_over);
}

NeededParts parts_needed_for(const StepWindow& wanted, std::span<const StoredSteps> parts) {
  NeededParts needed{std::vector(parts.size(), true)};
  std::vector<const StoredSteps*> steps;
  for (const StoredSteps& part : parts) {
    if (!part.is_detail) steps.push_back(&part);
  }
  // Numbers that fall, or that cannot be true, are replaced by counting, for which every step is needed.
  const auto is_sound = [](const StoredSteps& part) { return 0 <= part.first && part.first <= part.end; };
  if (steps.empty() || !std::ranges::all_of(parts, is_sound) ||
      !std::ranges::is_sorted(steps, {}, &StoredSteps::first))
    return needed;

  std::int64_t from = wanted.from.value_or(0);
  std::int64_t left = wanted.last.value_or(0);
  for (auto part = steps.rbegin(); left > 0 && part != steps.rend(); ++part) {
    from = std::max((*part)->first, (*part)->end - left);
    left -= (*part)->end - from;
  }
  // A step begins where the one before it ends, and its values and kernels may be written some steps later.
  constexpr std::int64_t kMargin = 16;
  const std::int64_t until =
      saturating_add(wanted.until.value_or(std::numeric_limits<std::int64_t>::max()), kMargin);
  for (std::size_t index = 0; index < parts.size(); ++index) {
    const StoredSteps& part = parts[index];
    if ((part.end >= from - kMargin && part.first <= until) || &part == steps.front() ||
        &part == steps.back())
      continue;
    needed.parts[index] = false;
    if (!part.is_detail)
      needed.steps_passed_over = saturating_add(needed.steps_passed_over, part.end - part.first);
  }
  return needed;
}

}  // namespace ampscope
