#include "cli/output/database_output.hpp"

#include "cli/inputs/reading.hpp"

namespace ampscope::cli {
namespace {

class Tee : public Sink {
 public:
  Tee(Sink& first, Sink& second) : first_(first), second_(second) {}

  std::unique_ptr<ProcessSink> begin_process(const StringPool& strings) override {
    return std::make_unique<Both>(first_.begin_process(strings), second_.begin_process(strings));
  }

 private:
  class Both : public ProcessSink {
   public:
    Both(std::unique_ptr<ProcessSink> first, std::unique_ptr<ProcessSink> second)
        : first_(std::move(first)), second_(std::move(second)) {}

    void add(const Record& record) override {
      first_->add(record);
      second_->add(record);
    }
    void finish(const Process& process) override {
      first_->finish(process);
      second_->finish(process);
    }

   private:
    std::unique_ptr<ProcessSink> first_;
    std::unique_ptr<ProcessSink> second_;
  };

  Sink& first_;
  Sink& second_;
};

/// A long run has too many rows to make them all at once.
template <typename Row>
void in_batches(std::size_t count, auto make_row, auto write) {
  constexpr std::size_t kBatchRows = 4096;
  std::vector<Row> rows;
  for (std::size_t index = 0; index < count; ++index) {
    rows.push_back(make_row(index));
    if (rows.size() < kBatchRows && index + 1 < count) continue;
    write(rows);
    rows.clear();
  }
}

void add_analysis(const Run& run, store::DatabaseWriter& database) {
  MergedWriter merged(run, database, 0);
  for (const Rank& rank : run.ranks) {
    for (const Log& log : rank.logs) database.set_rank(database.id_of(log.process), rank.number.value);
    if (!rank.traced) continue;
    const store::ProcessId process = database.id_of(*rank.traced);
    database.set_rank(process, rank.number.value);
    merged.add(rank, {process}, {process});
  }
}

}  // namespace

void MergedWriter::add(const Rank& rank, store::Place steps, store::Place collectives) {
  in_batches<MergedStep>(
      rank.steps.size(), [&](std::size_t index) { return merged_step(rank, StepIndex(index)); },
      [&](const std::vector<MergedStep>& rows) { database_.add_merged(steps, rows); });
  in_batches<MergedCollective>(
      rank.collectives.size(),
      [&](std::size_t index) { return collective_row_(rank, rank.collectives[index]); },
      [&](const std::vector<MergedCollective>& rows) { database_.add_merged(collectives, rows); });
}

void write_database(const std::vector<Source>& sources, const std::string& path,
                    const CollectOptions& options) {
  PendingFile file(path);
  store::DatabaseWriter database(file.temporary_path(), path);
  Collector collector(options);
  Tee both(database, collector);
  read_sources(sources, both);

  const Run run = collector.take_run();
  warn_of_damage(run);
  add_analysis(run, database);
  database.commit();
  file.publish();
}

}  // namespace ampscope::cli
