#pragma once

#include <mutex>
#include <vector>

#include "analyzers/classifier.hpp"
#include "analyzers/run.hpp"
#include "tracer/records/sink.hpp"

namespace ampscope {

/// --steps and --last. With nothing set, it is the whole run.
struct StepWindow {
  std::optional<std::int64_t> from;   ///< The first step's number.
  std::optional<std::int64_t> until;  ///< The number after the last step's.
  std::optional<std::int64_t> last;   ///< How many of the run's last steps.

  bool is_whole_run() const { return !from && !until && !last; }
};

struct CollectOptions {
  Classifier classifier;
  StepWindow window;
  /// The steps whose timeline is kept, and how many segments of each activity a rank may keep of each.
  std::vector<std::int64_t> timeline_steps;
  std::size_t timeline_segments = 1000;
};

/// The sink that the analyzers read from. It reduces each process to a Rank as soon as it is finished.
class Collector : public Sink {
 public:
  explicit Collector(CollectOptions options = {}) : options_(std::move(options)) {}

  std::unique_ptr<ProcessSink> begin_process(const StringPool& strings) override;

  /// Settles the ranks, their warm-up, their clocks and which collectives are the same. Call once.
  /// Throws InputError if two files claim one rank.
  Run take_run();

 private:
  class ProcessCollector;

  CollectOptions options_;
  std::mutex mutex_;
  Run run_;
};

}  // namespace ampscope
