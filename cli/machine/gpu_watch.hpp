// One GPU, through NVML. Any call may be missing or unsupported, and then its figure is left out.
#pragma once

#include <memory>
#include <optional>
#include <set>
#include <string>

#include "cli/machine/nvml_api.hpp"
#include "tracer/records/machine_sample.hpp"

namespace ampscope::cli {

class GpuWatch {
 public:
  /// The GPU with this UUID or, without one, the GPU on which the process holds the most memory. Null if
  /// there is none, or no NVML.
  static std::unique_ptr<GpuWatch> find(const std::string& uuid, std::int64_t pid);

  explicit GpuWatch(nvml::Device device);
  GpuWatch(const GpuWatch&) = delete;
  GpuWatch& operator=(const GpuWatch&) = delete;
  ~GpuWatch();

  /// Takes the GPU's present state for that of the whole sample. `job` has the pids of the job's ranks.
  void fill(MachineSample& sample, const std::set<std::int64_t>& job);

 private:
  std::optional<std::int64_t> ecc_errors() const;
  std::optional<std::int64_t> take_xid() const;
  std::optional<std::set<std::int64_t>> take_busy_pids();
  std::optional<bool> is_shared(const std::set<std::int64_t>& job);

  nvml::Device device_;
  nvml::EventSet events_ = nullptr;
  std::optional<std::int64_t> index_;
  std::optional<std::int64_t> ecc_errors_;
  unsigned long long use_seen_until_ = 0;  ///< NVML's time stamp.
};

}  // namespace ampscope::cli
