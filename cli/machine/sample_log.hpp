// Keeps a process's samples few, however long it runs.
#pragma once

#include <functional>
#include <optional>

#include "tracer/records/machine_sample.hpp"

namespace ampscope::cli {

/// Neighbouring samples that show the same state are joined, up to a five-hundredth of the time so far. A
/// change of state begins a new one, unless the state changes more than twice a minute for long.
class SampleLog {
 public:
  explicit SampleLog(std::function<void(const MachineSample&)> write) : write_(std::move(write)) {}

  void add(const MachineSample& sample);
  void flush();

 private:
  std::function<void(const MachineSample&)> write_;
  std::optional<MachineSample> open_;
  std::optional<std::int64_t> began_;
  std::int64_t changes_ = 0;
};

}  // namespace ampscope::cli
