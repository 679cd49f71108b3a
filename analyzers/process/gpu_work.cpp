#include <algorithm>
#include <tuple>
#include <unordered_map>

#include "analyzers/base/sorting.hpp"
#include "analyzers/process/process_trace.hpp"

namespace ampscope {
namespace {

/// A stream runs its work in order. Neighbours may overlap, by rounding or by dependent launch, and the
/// nodes of a graph may run side by side, but nothing lasts while several later launches begin and end.
std::int64_t remove_work_that_outlasts_its_stream(std::deque<GpuWork>& work) {
  constexpr int kEnclosedLimit = 4;
  constexpr Nanoseconds kRounding = 100'000;
  struct Unfinished {
    GpuWork* work;
    int enclosed;
  };
  std::unordered_map<std::uint64_t, std::vector<Unfinished>> streams;
  for (GpuWork& next : work) {
    if (next.in_graph) continue;
    auto& unfinished = streams[std::uint64_t{next.stream} << 16 | static_cast<std::uint16_t>(next.device)];
    std::erase_if(unfinished, [&next](Unfinished& earlier) {
      Interval& time = earlier.work->time;
      if (time.end - kRounding <= next.time.start) return true;
      const bool same_launch = next.correlation != 0 && next.correlation == earlier.work->correlation;
      if (same_launch) return true;
      if (time.end - kRounding < next.time.end || ++earlier.enclosed < kEnclosedLimit) return false;
      time.end = time.start - 1;
      return true;
    });
    // The bound keeps a file of nothing but overlapping events from taking quadratic time.
    if (unfinished.size() < 64) unfinished.push_back({&next, 0});
  }
  return static_cast<std::int64_t>(
      std::erase_if(work, [](const GpuWork& each) { return each.time.length() < 0; }));
}

/// Whether the lower of two 32-bit ids is the later one, from after they wrapped.
bool is_a_lap_apart(CorrelationId lower, CorrelationId higher) {
  return static_cast<std::uint64_t>(higher) - static_cast<std::uint64_t>(lower) > std::uint64_t{1} << 31;
}

using LaunchPlace = std::deque<Launch>::const_iterator;

/// The first launch with this id or a higher one. The search begins at `near`, and steps on from there, since
/// most work was launched just after the work before it.
LaunchPlace first_launch_from(const std::deque<Launch>& launches, CorrelationId id, LaunchPlace near) {
  constexpr int kMostSteps = 16;
  if (near != launches.end() && near->correlation < id) {
    for (int steps = 0; steps < kMostSteps && ++near != launches.end(); ++steps) {
      if (near->correlation >= id) return near;
    }
  }
  return std::ranges::lower_bound(launches, id, {}, &Launch::correlation);
}

/// `found` is the first launch whose id is no lower than the work's.
const Launch* launch_among(const std::deque<Launch>& launches, LaunchPlace found, const GpuWork& launched) {
  if (found == launches.end() || found->correlation != launched.correlation) return nullptr;
  // The runtime's call and the driver's within it share an id, and the first stands for both. A lap of the
  // ids takes far longer than any call.
  constexpr Nanoseconds kShortestLap = 60'000'000'000;
  constexpr int kMostToSearch = 1024;
  auto later = std::next(found);
  for (int tried = 0; tried < kMostToSearch && later != launches.end(); ++tried, ++later) {
    if (later->correlation != launched.correlation || later->time > launched.time.end) break;
    if (later->time - found->time > kShortestLap) found = later;
  }
  return &*found;
}

}  // namespace

const Launch* GpuRecords::launch_of(const GpuWork& launched) const {
  return launch_among(launches, first_launch_from(launches, launched.correlation, launches.end()), launched);
}

GpuRecords prepare_gpu_work(GpuRecords gpu, const IntervalSet& summarised, QualityNotes& notes) {
  const auto sort = [](auto& values, auto key) {
    // Traces are nearly in order, which is std::sort's worst case. Merging is faster, but needs a copy.
    constexpr std::size_t kMostToCopy = std::size_t{1} << 20;
    if (values.size() <= kMostToCopy) return sort_by_merging_runs(values, key);
    if (!std::ranges::is_sorted(values, {}, key)) std::ranges::sort(values, {}, key);
  };
  sort(gpu.work,
       [](const GpuWork& each) { return std::tuple(each.time.start, each.correlation, each.time.end); });
  sort(gpu.launches, [](const Launch& each) { return std::pair(each.correlation, each.time); });

  notes.add("impossible_durations", remove_work_that_outlasts_its_stream(gpu.work));

  std::int64_t without_launch = 0;
  auto next = gpu.launches.cbegin();
  for (GpuWork& work : gpu.work) {
    next = first_launch_from(gpu.launches, work.correlation, next);
    if (const Launch* launch = launch_among(gpu.launches, next, work)) {
      work.launch = launch->time;
      continue;
    }
    // Its launch went with the detail that was removed, and the call before it may be another step's.
    if (summarised.holds(work.time.start)) {
      work.launch = work.time.start;
      continue;
    }
    ++without_launch;
    if (gpu.launches.empty() || work.correlation == 0) {
      work.launch = work.time.start;
    } else if (next != gpu.launches.begin() &&
               !is_a_lap_apart(std::prev(next)->correlation, work.correlation)) {
      // Correlation ids rise with time, so the call before it is close to the launch.
      work.launch = std::prev(next)->time;
    }
  }
  notes.add("work_without_launch", without_launch);
  return gpu;
}

}  // namespace ampscope
