#include "analyzers/process/loaders.hpp"

#include <map>

namespace ampscope {

std::set<StreamKey> streams_of_loaders(const ProcessTrace& trace) {
  constexpr double kMostCompute = 0.2;
  struct Use {
    Nanoseconds compute = 0;
    bool trains = false;
  };
  std::map<StreamKey, Use> streams;
  double all_compute = 0;
  for (const GpuWork& work : trace.gpu.work) {
    Use& use = streams[{work.device, work.stream}];
    if (work.activity == Activity::compute) {
      use.compute = saturating_add(use.compute, work.time.length());
      all_compute += static_cast<double>(work.time.length());
    }
    if (use.trains) continue;
    const Launch* launch = trace.gpu.launch_of(work);
    use.trains = work.activity == Activity::comm || work.in_graph || launch == nullptr ||
                 trace.modules.trains_on(launch->thread);
  }
  std::set<StreamKey> found;
  for (const auto& [stream, use] : streams) {
    if (!use.trains && static_cast<double>(use.compute) < kMostCompute * all_compute) found.insert(stream);
  }
  return found;
}

std::set<ThreadId> threads_of_the_model(const ProcessTrace& trace) {
  std::set<ThreadId> threads;
  for (const GpuWork& work : trace.gpu.work) {
    if (trace.loaders_streams.contains({work.device, work.stream})) continue;
    if (const Launch* launch = trace.gpu.launch_of(work)) threads.insert(launch->thread);
  }
  return threads;
}

}  // namespace ampscope
