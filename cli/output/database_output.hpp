#pragma once

#include <string>
#include <vector>

#include "analyzers/cross_rank/collector.hpp"
#include "analyzers/model/merged_rows.hpp"
#include "cli/output/output_file.hpp"
#include "tracer/records/sink.hpp"
#include "tracer/store/database_writer.hpp"

namespace ampscope::cli {

/// Writes the tables that hold a run's analysis.
class MergedWriter {
 public:
  MergedWriter(const Run& run, store::DatabaseWriter& database, std::int64_t first_match_id)
      : database_(database), collective_row_(run, first_match_id) {}

  void add(const Rank& rank, store::Place steps, store::Place collectives);
  std::int64_t next_match_id() const { return collective_row_.next_match_id(); }

 private:
  store::DatabaseWriter& database_;
  CollectiveRows collective_row_;
};

/// Writes the sources' records, with their merged steps and collectives, and renames the file into
/// place once it is whole. Throws InputError.
void write_database(const std::vector<Source>& sources, const std::string& path,
                    const CollectOptions& options = {});

}  // namespace ampscope::cli
