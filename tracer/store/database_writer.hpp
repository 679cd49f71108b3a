#pragma once

#include <memory>
#include <span>
#include <string>

#include "tracer/records/merged_records.hpp"
#include "tracer/records/needed_parts.hpp"
#include "tracer/records/sink.hpp"

namespace ampscope::store {

using ProcessId = std::int64_t;

/// Where rows go. Only a long recording has more parts than 0.
struct Place {
  ProcessId process = 0;
  std::int64_t part = 0;
};

/// Writes a new database. The file is whole only after commit(); the caller gives it its final name.
class DatabaseWriter : public Sink {
 public:
  /// `shown_path` is the name that messages use.
  DatabaseWriter(const std::string& path, const std::string& shown_path);
  ~DatabaseWriter() override;

  std::unique_ptr<ProcessSink> begin_process(const StringPool& strings) override;

  // The rest is for one thread, while no other adds records.

  /// The process of a sink from begin_process().
  ProcessId id_of(const Process& finished) const;
  /// Call it once the process is finished.
  void set_rank(ProcessId process, int rank);
  /// Each call appends, so that the rows need not all be in memory at once.
  void add_merged(Place place, std::span<const MergedStep> steps);
  void add_merged(Place place, std::span<const MergedCollective> collectives);

  /// For a process that is written in parts. Finishing its part 0 finishes it.
  ProcessId new_process();
  std::unique_ptr<ProcessSink> begin_part(Place place, const StringPool& strings);
  void describe_part(Place place, const StoredSteps& steps);
  /// Later rows take its space.
  void remove_part(Place place);
  /// Does now what commit() would have to do for the rows so far.
  void write_out();
  std::uint64_t bytes_in_use() const;

  void commit();

 private:
  class Connection;
  class ProcessRows;
  std::unique_ptr<Connection> connection_;
};

}  // namespace ampscope::store
