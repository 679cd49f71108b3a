// NCCL can run a collective that only moves data on the GPU's copy engines, with no kernel at all.
#pragma once

#include "analyzers/process/process_trace.hpp"

namespace ampscope {

/// A few for each peer. A span with more is damaged.
inline constexpr std::ptrdiff_t kMostCopiesInACollective = 1024;

class CopyEngineCalls {
 public:
  /// Keeps the call's span, if it could have run so.
  void add(const CollectiveCall& call);

  /// Makes communication of the copies that were launched in a call which launched no kernel. `gpu` has been
  /// prepared.
  void claim_copies(GpuRecords& gpu) const;

 private:
  struct Span {
    Interval time;
    ThreadId thread = 0;
    /// A framework's range may also hold its own copies within a GPU, so only NCCL's claims those.
    bool claims_local_copies = false;
  };

  std::vector<Span> spans_;
};

}  // namespace ampscope
