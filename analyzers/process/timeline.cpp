#include "analyzers/process/timeline.hpp"

#include <algorithm>

namespace ampscope {
namespace {

struct Piece {
  Interval time;
  std::string_view name;
  Nanoseconds longest = 0;
  int count = 1;
};

/// Joins neighbours that are too small to see, and names each group after its longest member.
std::vector<Piece> merged(const std::vector<Piece>& pieces, Nanoseconds resolution) {
  std::vector<Piece> result;
  for (const Piece& piece : pieces) {
    if (result.empty() || piece.time.end - result.back().time.start > resolution) {
      result.push_back(piece);
      continue;
    }
    Piece& group = result.back();
    group.time.end = std::max(group.time.end, piece.time.end);
    ++group.count;
    if (piece.longest > group.longest) {
      group.longest = piece.longest;
      group.name = piece.name;
    }
  }
  return result;
}

}  // namespace

std::vector<Segment> timeline_of(const ProcessTrace& trace, const Step& step, const Lane& lane,
                                 std::size_t limit) {
  const IntervalSet blocked = trace.blocked.within(step.time);

  std::map<Activity, std::vector<Piece>> pieces;
  for (std::size_t phase = 0; phase < kPhaseCount; ++phase) {
    const std::string_view name = kNames<Phase>[phase];
    const IntervalSet during = trace.phases[phase].within(step.time);
    for (const Interval part : during.parts()) pieces[Activity::phase].push_back({part, name, part.length()});
    if (lane.device || static_cast<Phase>(phase) == Phase::data || !trace.operators.empty()) continue;
    const IntervalSet working = during.without(blocked);
    for (const Interval part : working.parts())
      pieces[Activity::compute].push_back({part, name, part.length()});
  }
  if (!lane.device) {
    const IntervalSet working = trace.operators.within(step.time).without(blocked);
    for (const Interval part : working.parts())
      pieces[Activity::compute].push_back({part, "operators", part.length()});
  }
  for (const GpuWork& work : trace.gpu.work) {
    if (work.device != lane.device || work.activity == Activity::comm) continue;
    const Interval part = work.time.clipped_to(step.time);
    if (part.length() > 0) pieces[work.activity].push_back({part, trace.strings[work.name], part.length()});
  }

  std::vector<Segment> segments;
  for (auto& [activity, each] : pieces) {
    std::ranges::stable_sort(each, {}, [](const Piece& piece) { return piece.time.start; });
    if (each.size() > limit) each = merged(each, 2 * step.time.length() / static_cast<Nanoseconds>(limit));
    for (const Piece& piece : each) {
      constexpr std::size_t kLongestName = 160;
      std::string name(piece.name.substr(0, kLongestName));
      if (piece.count > 1) name += " and shorter ones";
      segments.push_back({step.number, activity, piece.time, std::move(name)});
    }
  }
  return segments;
}

}  // namespace ampscope
