#include "cli/output/database_output.hpp"

#include "analyzers/model/merged_rows.hpp"
#include "cli/reading.hpp"
#include "tracer/store/database_writer.hpp"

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
  CollectiveRows collective_row(run);
  for (const Rank& rank : run.ranks) {
    const int number = rank.number.value;
    for (const Log& log : rank.logs) database.add_rank(log.process.serial, number, {}, {});
    if (!rank.traced) continue;
    const std::int64_t serial = rank.traced->serial;
    database.add_rank(serial, number, {}, {});
    in_batches<MergedStep>(
        rank.steps.size(), [&](std::size_t index) { return merged_step(rank, StepIndex(index)); },
        [&](const auto& rows) { database.add_rank(serial, number, rows, {}); });
    in_batches<MergedCollective>(
        rank.collectives.size(),
        [&](std::size_t index) { return collective_row(rank, rank.collectives[index]); },
        [&](const auto& rows) { database.add_rank(serial, number, {}, rows); });
  }
}

}  // namespace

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
