// One process's file and its segments, as records.
#pragma once

#include "tracer/spool/gpu_reader.hpp"
#include "tracer/spool/nvtx_reader.hpp"
#include "tracer/spool/segments.hpp"

namespace ampscope::spool {

/// What the file's header and its lock say now.
StoredProcess take_snapshot(const std::string& path, const File& file);

class ProcessReader {
 public:
  /// `snapshot` outlives this. For a file that is followed, its owner keeps it up to date.
  ProcessReader(const std::string& spool, const StoredProcess& snapshot, Sink& sink);

  /// Reads the process as it stood at the snapshot, and finishes it.
  void read_whole(const ReadContext& context);

  // The rest is for following a process. The records of its own file come before those of its segments.

  void read_next(RawRecord& record);
  /// Each shelf's segments come in order. One that is missing counts as damage, unless `record` removed it.
  void read_segment(Segment segment, const std::function<void(std::uint64_t)>& progress);
  void skip_segment(Shelf shelf) { nvtx_.skip_segment(shelf); }
  /// Whether nothing more will be written to it, and the clock is known for all that was.
  bool is_settled(const ProcessHeader& segment) const;
  /// From when on kernels may follow in later segments than this one, if any may.
  std::optional<Nanoseconds> gpu_unflushed_since(const ProcessHeader& segment) const;
  void count_damage(std::int64_t places) { damage_.places += places; }

  const Process& process() { return writer_.process(); }
  /// Sends what would end the process if it ended here: its open ranges, notes and settings. Reading may go
  /// on afterwards.
  Process describe_now(const File& file);
  /// `file` is the process's own.
  void finish(const File& file);

 private:
  RecordVisitor visitor(const std::function<void(std::uint64_t)>& progress);
  void read(RawRecord& record);
  std::uint32_t checked_segment_count(Shelf shelf);
  void read_segments(const ReadContext& context);
  void send_last_collectives(const File& file, Nanoseconds last_alive);
  Nanoseconds send_ending();
  Nanoseconds time_or_zero(std::int64_t time) const;
  void mark(std::string_view text, Nanoseconds time);

  const StoredProcess& snapshot_;
  std::vector<Record> last_words_;
  const ProcessHeader& header_;
  ProcessWriter writer_;
  Timeline timeline_;
  Damage damage_;
  RemovedSegments removed_;
  NvtxReader nvtx_;
  GpuReader gpu_;
};

}  // namespace ampscope::spool
