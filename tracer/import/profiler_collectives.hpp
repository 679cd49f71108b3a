#pragma once

#include <vector>

#include "tracer/import/kineto_events.hpp"
#include "tracer/records/process_writer.hpp"

namespace ampscope::import {

/// PyTorch shows one collective as up to three nested host ranges, and again on its kernel. This makes
/// one sighting of the host's, once the whole trace has been seen.
class ProfilerCollectives {
 public:
  explicit ProfilerCollectives(ProcessWriter& writer) : writer_(writer) {}

  void add_host_range(const Event& event);
  void add_kernel(const Event& event);
  /// `group_size` is set if every process group has that size.
  void finish(std::optional<int> group_size);

 private:
  CollectiveCall from_metadata(const Event& event);

  ProcessWriter& writer_;
  std::vector<CollectiveCall> described_;   ///< record_param_comms, where it has arguments.
  std::vector<CollectiveCall> dispatched_;  ///< The c10d operators whose shapes give the group's size.
  std::vector<CollectiveCall> named_;       ///< nccl:all_reduce and its like, with the bytes of their input.
};

}  // namespace ampscope::import
