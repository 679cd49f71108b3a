#pragma once

#include "analyzers/replay/workload.hpp"

namespace ampscope {

/// For a job that reduces whole gradients: adds its gradients, its buckets and their rule to the workload,
/// and each rank's window to the graphs.
void read_gradients(const Run& run, Workload& workload);

}  // namespace ampscope
