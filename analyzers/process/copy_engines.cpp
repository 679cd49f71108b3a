#include "analyzers/process/copy_engines.hpp"

#include <algorithm>

namespace ampscope {

void CopyEngineCalls::add(const CollectiveCall& call) {
  using enum CollectiveOp;
  const bool only_moves =
      call.op == allgather || call.op == alltoall || call.op == gather || call.op == scatter;
  if (!only_moves || call.timing != Timing::kernel || call.open || call.ranks == 1) return;
  if (call.correlation == 0) {
    spans_.push_back(
        {{call.start, call.end}, call.thread, call.witness == Witness::nccl_nvtx && call.ranks > 1});
  } else if (call.witness == Witness::metadata) {
    labelled_.insert(call.correlation);
  }
}

void CopyEngineCalls::claim_copies(GpuRecords& gpu) const {
  if (spans_.empty()) return;
  struct Launched {
    std::pair<ThreadId, Nanoseconds> key;
    GpuWork* work;
  };
  std::vector<Launched> launched;
  for (GpuWork& work : gpu.work) {
    if (work.activity != Activity::comm && work.reach == CopyReach::none &&
        !labelled_.contains(work.correlation))
      continue;
    if (const Launch* launch = gpu.launch_of(work))
      launched.push_back({{launch->thread, launch->time}, &work});
  }
  std::ranges::sort(launched, {}, &Launched::key);

  const auto is_nccls = [](const Launched& each) {
    return each.work->activity == Activity::comm && each.work->reach == CopyReach::none;
  };
  const auto is_rocms = [](const Launched& each) { return each.work->activity == Activity::compute; };
  for (const Span& span : spans_) {
    const auto first =
        std::ranges::lower_bound(launched, std::pair(span.thread, span.time.start), {}, &Launched::key);
    const auto last =
        std::ranges::upper_bound(launched, std::pair(span.thread, span.time.end), {}, &Launched::key);
    if (last - first > kMostCopiesInACollective || std::any_of(first, last, is_nccls)) continue;
    // ROCm reports a copy to a peer as a local one.
    const bool claims_all = span.claims_local_copies || std::any_of(first, last, is_rocms);
    std::for_each(first, last, [&](const Launched& each) {
      if (is_rocms(each)) each.work->reach = CopyReach::peer;
      if (each.work->reach == CopyReach::peer || claims_all) each.work->activity = Activity::comm;
    });
  }
}

}  // namespace ampscope
