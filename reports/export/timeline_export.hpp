#pragma once

#include <mutex>
#include <ostream>

#include "analyzers/model/run.hpp"
#include "reports/formats/json_writer.hpp"
#include "tracer/records/sink.hpp"

namespace ampscope::reports {

/// Writes a run as one timeline in the Trace Event format, which Perfetto opens. The run's sources are
/// read into this sink a second time, for their detail; the run gives their ranks and clocks.
class TimelineExport : public Sink {
 public:
  /// Calls `read` with the sink, and has written the whole document when it returns.
  static void write(std::ostream& out, const Run& run, const std::function<void(Sink&)>& read);

  std::unique_ptr<ProcessSink> begin_process(const StringPool& strings) override;

 private:
  class ProcessTracks;
  TimelineExport(JsonWriter& json, const Run& run);

  JsonWriter& json_;
  const Run& run_;
  /// By source, host and pid.
  std::map<std::tuple<std::string, std::string, std::optional<std::int64_t>>, const Rank*> ranks_;
  Nanoseconds origin_ = 0;
  std::int64_t flows_ = 0;
  std::mutex mutex_;
};

}  // namespace ampscope::reports
