// One process's file as records.
#pragma once

#include "tracer/spool/gpu_reader.hpp"
#include "tracer/spool/nvtx_reader.hpp"

namespace ampscope::spool {

/// What the file's header and its lock say now.
StoredProcess take_snapshot(const std::string& path, const File& file);

class ProcessReader {
 public:
  /// `snapshot` outlives this. For a file that is followed, its owner keeps it up to date.
  ProcessReader(const std::string& spool, const StoredProcess& snapshot, Sink& sink);

  /// Reads the file as it stood at the snapshot, and finishes the process.
  void read_whole(const std::function<void(std::uint64_t)>& progress);

  /// For following a file. The records of the process's own stream come before those of the others.
  void read_next(RawRecord& record);
  /// Sends what would end the process if the file ended here: its open ranges, notes and settings. Reading
  /// may go on afterwards.
  Process describe_now();

 private:
  void read(RawRecord& record);
  void send_ending(bool ends_are_lost);
  Nanoseconds time_or_zero(std::int64_t time) const;
  void mark(std::string_view text, Nanoseconds time);

  const StoredProcess& snapshot_;
  std::vector<Record> last_words_;
  const ProcessHeader& header_;
  ProcessWriter writer_;
  Timeline timeline_;
  NvtxReader nvtx_;
  GpuReader gpu_;
};

}  // namespace ampscope::spool
