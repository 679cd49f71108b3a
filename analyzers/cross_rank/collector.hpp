#pragma once

#include <mutex>
#include <vector>

#include "analyzers/process/reduction.hpp"
#include "tracer/records/sink.hpp"

namespace ampscope {

/// Past these, a run would not fit a workstation's memory, and is refused.
struct SizeLimits {
  std::int64_t sightings = 400'000'000;    ///< Of collectives, over all ranks.
  std::int64_t ranges = 1'000'000'000;     ///< Of one process.
  std::int64_t steps = 30'000'000;         ///< Over all ranks.
  std::int64_t gpu_records = 100'000'000;  ///< Kernels and copies of one process.
};

struct CollectOptions {
  Classifier classifier;
  TimelineRequest timeline;
  SizeLimits limits;
};

/// The sink that the analyzers read from. It reduces each process as soon as it is finished. It throws
/// InputError past a limit.
class Collector : public Sink {
 public:
  explicit Collector(CollectOptions options = {}) : options_(std::move(options)) {}

  std::unique_ptr<ProcessSink> begin_process(const StringPool& strings) override;

  /// The passes across ranks. Call once. Throws InputError if two files claim one rank.
  Run take_run();

 private:
  class ProcessCollector;

  CollectOptions options_;
  std::mutex mutex_;
  std::vector<ReducedProcess> processes_;
  std::unique_ptr<StringPool> strings_ = std::make_unique<StringPool>();
  Totals totals_;
  std::int64_t sightings_ = 0;
  std::int64_t steps_ = 0;
};

}  // namespace ampscope
