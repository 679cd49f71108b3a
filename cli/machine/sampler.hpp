// Looks at the machine about once a second while the job runs, from `record`'s own process.
#pragma once

#include <future>
#include <string>
#include <thread>

namespace ampscope::cli {

/// It writes to the spool, for each of the job's ranks on this machine. On any trouble it stops, and the job
/// goes on. Make it while all signals are held, so that its thread takes none.
class MachineSampler {
 public:
  explicit MachineSampler(const std::string& spool);
  MachineSampler(const MachineSampler&) = delete;
  MachineSampler& operator=(const MachineSampler&) = delete;
  /// Takes a last sample, which may hold the fault that ended the job.
  ~MachineSampler();

 private:
  std::promise<void> stop_;
  std::future<void> stopped_;
  std::thread thread_;
};

}  // namespace ampscope::cli
