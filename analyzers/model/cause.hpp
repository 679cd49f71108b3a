#pragma once

#include "tracer/records/names.hpp"

namespace ampscope {

/// Why a rank is late, a step slow, a loss high, or a job stuck or dead.
enum class Cause {
  host,           ///< Its GPU idles, waiting for launches.
  device,         ///< Its kernels take longer.
  expert_load,    ///< Its experts get more tokens.
  communication,  ///< No rank's own time has grown.
  garbage_collection,
  allocator,
  checkpoint,
  evaluation,
  compilation,
  data,
  uneven_batches,
  unknown,
  bad_batch,
  divergence,
  never_called,
  gpu_stuck,  ///< Its GPU did not finish a collective that its peers did.
  mismatch,   ///< Ranks made different calls at one place in one group.
  deadlock,   ///< Each rank waits for one that waits somewhere else.
  network,
  own_code,  ///< No rank waits in a collective.
  exception,
  gpu_memory,
  host_memory,
  shared_memory,
  disk,
  gpu_hardware,
  uneven_inputs,
  time_limit,
  preempted,
  node_failure,
  signal,
  weights,    ///< What a resume did not restore.
  optimizer,  ///< Likewise.
  guard,      ///< A guard of torch.compile's keeps failing.
  limit,      ///< torch.compile has stopped recompiling.
  sockets,    ///< NCCL uses TCP where there is RDMA.
  schedule,   ///< A resume did not restore it.
  not_reduced,
  same_batches,
  overlapping_samples,
  same_order,
  no_gradient,
  not_in_optimizer,
  never_zeroed,
  zero_learning_rate,
  no_gpu_direct,
  unused_ports,
  settings_differ,
  pair,  ///< The path between two hosts is slow. A host whose links are all slow has `host`.
  cpu_contention,
  cpu_quota,
  swapping,
  gpu_throttled,
  gpu_shared,
  pcie_width,
  port_errors,
};
template <>
inline constexpr auto kNames<Cause> = names(
    "host", "device", "expert_load", "communication", "garbage_collection", "allocator", "checkpoint",
    "evaluation", "compilation", "data", "uneven_batches", "unknown", "bad_batch", "divergence",
    "never_called", "gpu_stuck", "mismatch", "deadlock", "network", "own_code", "exception", "gpu_memory",
    "host_memory", "shared_memory", "disk", "gpu_hardware", "uneven_inputs", "time_limit", "preempted",
    "node_failure", "signal", "weights", "optimizer", "guard", "limit", "sockets", "schedule", "not_reduced",
    "same_batches", "overlapping_samples", "same_order", "no_gradient", "not_in_optimizer", "never_zeroed",
    "zero_learning_rate", "no_gpu_direct", "unused_ports", "settings_differ", "pair", "cpu_contention",
    "cpu_quota", "swapping", "gpu_throttled", "gpu_shared", "pcie_width", "port_errors");

}  // namespace ampscope
