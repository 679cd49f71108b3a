#pragma once

#include "analyzers/process/process_trace.hpp"

namespace ampscope {

/// The host runs ahead of a GPU. This tells when the GPU reached a moment of the host's.
class LaunchedWork {
 public:
  enum class Of { compute, all_work };

  /// Of no GPU, where the host is never ahead.
  LaunchedWork() = default;
  /// It can be asked of these moments, and of any after the last launch.
  LaunchedWork(const ProcessTrace& trace, int device, std::vector<Nanoseconds> moments, Of counted);

  /// When the work that was launched before the moment had ended, and no earlier than the moment.
  Nanoseconds done_by(Nanoseconds moment) const;

 private:
  std::vector<Nanoseconds> moments_;
  std::vector<Nanoseconds> work_ends_;  ///< Of what was launched before each moment, and of all.
};

}  // namespace ampscope
