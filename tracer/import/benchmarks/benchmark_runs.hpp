// Runs of nccl-tests into records, whichever way they were printed.
#pragma once

#include <set>
#include <vector>

#include "tracer/import/io/byte_stream.hpp"
#include "tracer/records/process_writer.hpp"

namespace ampscope::import {

/// One size, in place or out of place.
struct BenchmarkResult {
  std::int64_t bytes = 0;
  std::string_view dtype;
  bool reduces = false;
  bool in_place = false;
  double microseconds = 0;
  bool is_cpu_time = false;
  double algbw = 0;  ///< In GB/s.
  double busbw = 0;
  bool is_wrong = false;
};

/// One run of one program.
struct BenchmarkRun {
  CollectiveOp op = CollectiveOp::unknown;
  bool has_begun = false;
  bool has_ended = false;  ///< It printed its summary.
  std::optional<int> ranks;
  std::set<std::string> hosts;
  int copies = 0;  ///< Processes without MPI each print a run, and those may be mingled.
  /// The sizes that it was asked for. 0 is unknown.
  std::int64_t largest_size = 0;
  std::int64_t size_factor = 0;
  std::int64_t size_step = 0;

  std::vector<BandwidthSample> samples;
  bool reduces = false;
  double largest_algbw = 0;
  double bus_factor = 0;  ///< As printed on the fastest row, where rounding matters least.
  std::set<std::int64_t> wrong_sizes;
  std::int64_t failed_checks = 0;
  std::optional<std::string> error;  ///< That it died of. Empty if it does not say.

  bool is_between_two_hosts() const { return hosts.size() == 2; }
};

class BenchmarkWriter {
 public:
  explicit BenchmarkWriter(ProcessWriter& writer) : writer_(writer) {}

  void add_result(const BenchmarkResult& result, BenchmarkRun& run);
  void write(BenchmarkRun run);
  /// Finishes the process. Throws InputError if there was neither a result nor a failure.
  void finish(const ByteStream& stream);

 private:
  CollectiveOp infer_op(const BenchmarkRun& run);
  void write_failures(const BenchmarkRun& run);
  void write_link(const BenchmarkRun& run);

  ProcessWriter& writer_;
  std::int64_t records_ = 0;
};

}  // namespace ampscope::import
