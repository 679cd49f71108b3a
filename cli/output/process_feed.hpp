// One running process's way from the spool into a growing database.
#pragma once

#include <map>

#include "analyzers/cross_rank/collector.hpp"
#include "cli/output/pending_records.hpp"
#include "tracer/spool/cursor.hpp"
#include "tracer/spool/process.hpp"
#include "tracer/store/database_writer.hpp"

namespace ampscope::cli {

/// What became of one stretch of a process.
struct WrittenStretch {
  store::Place summaries;
  store::Place detail;
  Interval time;
  std::int64_t summary_records = 0;
  std::int64_t detail_records = 0;
  bool has_fault = false;  ///< A loss in it was not finite, or its window was opened to look into something.
};

/// It reads sealed segments only, so what it has read can be packed at once. It is the sink of its own
/// reader.
class ProcessFeed : Sink {
 public:
  ProcessFeed(const std::string& spool, spool::StoredProcess snapshot, store::DatabaseWriter& database);

  store::ProcessId id() const { return id_; }
  const PendingRecords& pending() const { return *pending_; }
  /// All its records are pending or written.
  bool is_read() const { return ended_.has_value(); }
  bool has_steps() const { return has_steps_; }
  bool has_unread_first_steps() const {
    return !ended_ && segments_.empty() && spool::segment_count(snapshot_.header, spool::Shelf::steps) > 0;
  }

  /// Reads the next segments that are ready. With `is_last`, a process that still runs is read as it stands.
  /// False if there was nothing.
  bool read_more(bool is_last);
  /// Returns the sums of their sizes.
  spool::PackedSizes pack_what_is_read();

  /// Writes the stretch, and gives it to `analysis` too, as a process whose serial is id().
  WrittenStretch write(const PendingRecords::Stretch& stretch, Collector& analysis);
  /// Takes what the analysis made of the stretch that was written last.
  void remember(const Rank& rank);

  /// Removes a stretch's detail or its summaries, from the database and the spool. Returns the spool's bytes.
  std::uint64_t remove(const WrittenStretch& stretch, spool::Shelf shelf);

  /// Call it last.
  void close();

 private:
  class Intake;
  class Router;

  struct ReadSegment {
    std::optional<Interval> time;
    std::optional<std::uint64_t> bytes;  ///< Once it has been packed.
  };

  std::unique_ptr<ProcessSink> begin_process(const StringPool& strings) override;
  std::vector<spool::Segment> next_ready_segments(bool is_last) const;
  void take(const Record& record);
  void keep_for_later_stretches(const Record& record);
  Interval widened_to_stretches(Interval time) const;

  store::DatabaseWriter& database_;
  store::ProcessId id_;
  spool::StoredProcess snapshot_;
  std::optional<spool::File> file_;
  const StringPool* strings_ = nullptr;
  std::optional<PendingRecords> pending_;
  std::unique_ptr<ProcessSink> lasting_;
  spool::ChunkCursor cursor_;
  std::array<std::uint32_t, spool::kShelfCount> segments_read_{};
  std::map<spool::Segment, ReadSegment> segments_;
  std::optional<Interval>* time_of_segment_ = nullptr;  ///< Of the one that is being read.
  std::optional<Process> ended_;
  std::uint64_t uncounted_bytes_ = 0;
  bool has_steps_ = false;

  // What a stretch needs to know of those before it.
  std::map<std::string, Record> context_;
  std::vector<Nanoseconds> wanted_at_;
  std::vector<Nanoseconds> stretch_ends_;
  std::int64_t shift_ = 0;
  std::optional<Step> last_step_;
  std::optional<int> rank_;

  spool::ProcessReader reader_;
};

}  // namespace ampscope::cli
