#include "analyzers/process/replayed_graphs.hpp"

#include <algorithm>
#include <span>

namespace ampscope {
namespace {

/// Work runs in the order of its capture, but for what side streams do meanwhile.
bool place(std::span<const GraphPart> parts, std::span<GpuWork* const> work) {
  std::size_t nodes = 0;
  for (const GraphPart& part : parts) nodes += static_cast<std::size_t>(part.nodes);
  if (nodes != work.size()) return false;
  for (const GraphPart& part : parts) {
    for (GpuWork* each : work.first(part.nodes)) each->launch = part.time.start;
    work = work.subspan(part.nodes);
  }
  return true;
}

}  // namespace

std::int64_t place_replayed_work(std::vector<GraphPart> parts, GpuRecords& gpu) {
  if (parts.empty()) return 0;
  std::ranges::sort(parts, {}, [](const GraphPart& part) { return part.time.start; });
  // Only kernels say that they are of a graph. Its copies have the same launch.
  std::map<Nanoseconds, std::vector<GpuWork*>> replays;
  for (const GpuWork& work : gpu.work) {
    if (work.in_graph) replays.try_emplace(work.launch);
  }
  for (GpuWork& work : gpu.work) {
    if (const auto replay = replays.find(work.launch); replay != replays.end())
      replay->second.push_back(&work);
  }

  std::int64_t misfits = 0;
  auto next = parts.begin();
  for (const auto& [launch, work] : replays) {
    while (next != parts.end() && next->time.end <= launch) ++next;
    const auto first = next;
    while (next != parts.end() && next->time.start <= launch) ++next;
    if (first != next && !place({first, next}, work)) ++misfits;
  }
  return misfits;
}

}  // namespace ampscope
