// NCCL can run a collective that only moves data on the GPU's copy engines, with no kernel at all.
// RCCL does the same, but ROCm runs its barriers and some of its copies as kernels, such as
// `__amd_rocclr_batchMemOp`. Only the profiler's label tells that those belong to a collective.
#pragma once

#include <unordered_set>

#include "analyzers/process/process_trace.hpp"

namespace ampscope {

/// A few for each peer. A span with more is damaged.
inline constexpr std::ptrdiff_t kMostCopiesInACollective = 1024;

class CopyEngineCalls {
 public:
  /// Keeps the call's span, if it could have run so.
  void add(const CollectiveCall& call);

  /// Makes communication of the copies that were launched in a call which launched no kernel of NCCL's. `gpu`
  /// has been prepared.
  void claim_copies(GpuRecords& gpu) const;

 private:
  struct Span {
    Interval time;
    ThreadId thread = 0;
    /// A framework's range may also hold its own copies within a GPU, so only NCCL's claims those.
    bool claims_local_copies = false;
  };

  std::vector<Span> spans_;
  std::unordered_set<CorrelationId> labelled_;  ///< The kernels that a profiler gave such a call's arguments.
};

}  // namespace ampscope
