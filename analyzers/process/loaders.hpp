// Tells a data loader's use of the GPU from the model's.
#pragma once

#include <set>

#include "analyzers/process/process_trace.hpp"

namespace ampscope {

/// A loader such as DALI prepares later batches on threads and streams of its own, and no step waits for the
/// work that it launches meanwhile. Autograd's thread and a runtime's, as in JAX, may have no ranges either,
/// so a stream that communicates, or has much of the compute, is never a loader's.
std::set<StreamKey> streams_of_loaders(const ProcessTrace& trace);

/// The threads that launch onto any other stream.
std::set<ThreadId> threads_of_the_model(const ProcessTrace& trace);

}  // namespace ampscope
