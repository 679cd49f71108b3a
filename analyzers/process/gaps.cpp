#include "analyzers/process/gaps.hpp"

#include "analyzers/process/process_trace.hpp"
#include "tracer/records/coverage.hpp"

namespace ampscope {
namespace {

IntervalSet time_off(std::vector<std::pair<Nanoseconds, bool>> switches) {
  std::ranges::sort(switches);
  std::vector<Interval> off;
  std::optional<Nanoseconds> off_since;
  if (!switches.empty() && switches.front().second) off_since = kPossibleTimes.start;
  for (const auto& [time, on] : switches) {
    if (on && off_since) off.push_back({*off_since, time});
    off_since = on ? std::nullopt : std::optional(off_since.value_or(time));
  }
  if (off_since) off.push_back({*off_since, kPossibleTimes.end});
  return IntervalSet(std::move(off));
}

}  // namespace

bool Gaps::take(const Mark& mark, const StringPool& strings) {
  if (!is_about_coverage(mark, strings) || !kPossibleTimes.holds(mark.time)) return false;
  const std::string_view name = strings[mark.name];
  if (name == kDetailStart || name == kDetailStop) detail_.emplace_back(mark.time, name == kDetailStart);
  if (name == kGpuCaptureStart || name == kGpuCaptureStop)
    gpu_.emplace_back(mark.time, name == kGpuCaptureStart);
  if (name == kDetailDropped) dropped_from_ = std::min(dropped_from_, mark.time);
  return true;
}

bool Gaps::take(const Range& range, const StringPool& strings) {
  if (!is_about_coverage(range, strings)) return false;
  removed_.push_back(Interval{range.start, range.end}.clipped_to(kPossibleTimes));
  return true;
}

IntervalSet Gaps::summarised() const { return time_off(detail_).joined(IntervalSet(removed_)); }

IntervalSet Gaps::uncaptured() const {
  return time_off(gpu_).joined(summarised()).joined(IntervalSet({{dropped_from_, kPossibleTimes.end}}));
}

bool Gaps::ends_switched_off() const {
  const auto ends_off = [](const Switches& each) { return !each.empty() && !std::ranges::max(each).second; };
  return ends_off(gpu_) || ends_off(detail_);
}

}  // namespace ampscope
