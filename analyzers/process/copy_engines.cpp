#include "analyzers/process/copy_engines.hpp"

#include <algorithm>

namespace ampscope {

void CopyEngineCalls::add(const CollectiveCall& call) {
  using enum CollectiveOp;
  const bool only_moves =
      call.op == allgather || call.op == alltoall || call.op == gather || call.op == scatter;
  if (!only_moves || call.timing != Timing::kernel || call.correlation != 0 || call.open || call.ranks == 1)
    return;
  spans_.push_back(
      {{call.start, call.end}, call.thread, call.witness == Witness::nccl_nvtx && call.ranks > 1});
}

void CopyEngineCalls::claim_copies(GpuRecords& gpu) const {
  if (spans_.empty()) return;
  struct Launched {
    std::pair<ThreadId, Nanoseconds> key;
    GpuWork* work;
  };
  std::vector<Launched> launched;
  for (GpuWork& work : gpu.work) {
    if (work.activity != Activity::comm && work.reach == CopyReach::none) continue;
    if (const Launch* launch = gpu.launch_of(work))
      launched.push_back({{launch->thread, launch->time}, &work});
  }
  std::ranges::sort(launched, {}, &Launched::key);

  const auto is_kernel = [](const Launched& each) { return each.work->reach == CopyReach::none; };
  for (const Span& span : spans_) {
    const auto first =
        std::ranges::lower_bound(launched, std::pair(span.thread, span.time.start), {}, &Launched::key);
    const auto last =
        std::ranges::upper_bound(launched, std::pair(span.thread, span.time.end), {}, &Launched::key);
    if (last - first > kMostCopiesInACollective || std::any_of(first, last, is_kernel)) continue;
    std::for_each(first, last, [&span](const Launched& each) {
      if (each.work->reach == CopyReach::peer || span.claims_local_copies)
        each.work->activity = Activity::comm;
    });
  }
}

}  // namespace ampscope
