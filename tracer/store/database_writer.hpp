#pragma once

#include <memory>
#include <span>
#include <string>

#include "tracer/records/merged_records.hpp"
#include "tracer/records/sink.hpp"

namespace ampscope::store {

/// Writes a new database. The file is whole only after commit(); the caller gives it its final name.
class DatabaseWriter : public Sink {
 public:
  /// `shown_path` is the name that messages use.
  DatabaseWriter(const std::string& path, const std::string& shown_path);
  ~DatabaseWriter() override;

  std::unique_ptr<ProcessSink> begin_process(const StringPool& strings) override;

  /// Gives a finished process, named by its Process::serial, its rank and its merged rows. Call it again to
  /// append more, so that they need not all be in memory at once.
  void add_rank(std::int64_t serial, int rank, std::span<const MergedStep> steps,
                std::span<const MergedCollective> collectives);

  void commit();

 private:
  class Connection;
  class ProcessRows;
  std::unique_ptr<Connection> connection_;
};

}  // namespace ampscope::store
