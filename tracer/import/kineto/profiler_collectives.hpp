#pragma once

#include <vector>

#include "tracer/import/framework_marks.hpp"
#include "tracer/import/kineto/gloo_collectives.hpp"
#include "tracer/import/kineto/kineto_events.hpp"
#include "tracer/import/kineto/profiler_groups.hpp"
#include "tracer/records/process_writer.hpp"

namespace ampscope::import {

/// PyTorch shows one collective as up to three nested host ranges, and again on its kernel. This makes
/// one sighting of the host's, once the whole trace has been seen.
class ProfilerCollectives {
 public:
  explicit ProfilerCollectives(ProcessWriter& writer) : writer_(writer), marks_(writer) {}

  void add_host_range(const Event& event);
  void add_kernel(const Event& event);
  void finish(const TraceHeader& header);

 private:
  /// A send or a receive, whose peer is a rank of the job until the group's members are known.
  struct PeerToPlace {
    std::size_t call = 0;  ///< In `described_` or in `on_kernels_`.
    bool is_on_kernel = false;
    std::int64_t peer = 0;
  };

  CollectiveCall from_metadata(const Event& event);
  void add_backend_range(const Event& event);
  void place_peers();
  void join_nccl_ranges();

  ProcessWriter& writer_;
  ProfilerGroups groups_;
  FrameworkMarks marks_;
  GlooCollectives gloo_;
  std::vector<PeerToPlace> peers_;
  std::vector<CollectiveCall> on_kernels_;  ///< Only those with a peer to place.
  std::vector<CollectiveCall> described_;   ///< record_param_comms, where it has arguments.
  std::vector<CollectiveCall> dispatched_;  ///< The c10d operators whose shapes give the group's size.
  std::vector<CollectiveCall> named_;       ///< nccl:all_reduce and its like, with the bytes of their input.
  std::vector<CollectiveCall> batches_;     ///< nccl:coalesced, which launches the calls before it.
};

}  // namespace ampscope::import
