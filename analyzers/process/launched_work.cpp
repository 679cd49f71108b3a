#include "analyzers/process/launched_work.hpp"

#include <algorithm>

namespace ampscope {

LaunchedWork::LaunchedWork(const ProcessTrace& trace, int device, std::vector<Nanoseconds> moments,
                           Of counted)
    : moments_(std::move(moments)), work_ends_(moments_.size() + 1, kBeforeTheTrace) {
  std::ranges::sort(moments_);
  for (const GpuWork& work : trace.gpu.work) {
    if (work.device != device || (counted == Of::compute && work.activity != Activity::compute)) continue;
    Nanoseconds& end = work_ends_[static_cast<std::size_t>(std::ranges::upper_bound(moments_, work.launch) -
                                                           moments_.begin())];
    end = std::max(end, work.time.end);
  }
  for (std::size_t index = 1; index < work_ends_.size(); ++index)
    work_ends_[index] = std::max(work_ends_[index], work_ends_[index - 1]);
}

Nanoseconds LaunchedWork::done_by(Nanoseconds moment) const {
  if (work_ends_.empty()) return moment;
  const auto place = static_cast<std::size_t>(std::ranges::lower_bound(moments_, moment) - moments_.begin());
  return std::max(moment, work_ends_[place]);
}

}  // namespace ampscope
