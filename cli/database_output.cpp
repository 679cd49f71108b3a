#include "cli/database_output.hpp"

#include "analyzers/merged_rows.hpp"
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

}  // namespace

void write_database(const std::vector<Source>& sources, const std::string& path,
                    const CollectOptions& options) {
  PendingFile file(path);
  store::DatabaseWriter database(file.temporary_path(), path);
  Collector collector(options);
  Tee both(database, collector);
  read_sources(sources, both);

  const Run run = collector.take_run();
  for (const Rank& rank : run.ranks) {
    database.add_rank(rank.process.serial, rank.rank, merged_steps(rank), merged_collectives(run, rank));
  }
  database.commit();
  file.publish();
}

}  // namespace ampscope::cli
