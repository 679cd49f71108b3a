// A sink that keeps everything, so that a test can look at what a source sent.
#pragma once

#include <deque>
#include <mutex>
#include <string>
#include <vector>

#include "tracer/records/sink.hpp"

namespace ampscope::testing {

struct KeptProcess {
  Process process;
  std::vector<Record> records;
  std::vector<std::string> strings;

  template <typename Kind>
  std::vector<Kind> all() const {
    std::vector<Kind> found;
    for (const Record& record : records) {
      if (const Kind* match = std::get_if<Kind>(&record)) found.push_back(*match);
    }
    return found;
  }

  std::int64_t noted(std::string_view id) const {
    std::int64_t count = 0;
    for (const QualityNote& note : all<QualityNote>()) count += note.id == id ? note.count : 0;
    return count;
  }
};

class MemorySink : public Sink {
 public:
  std::deque<KeptProcess> processes;

  std::unique_ptr<ProcessSink> begin_process(const StringPool& strings) override {
    return std::make_unique<Keeper>(*this, strings);
  }

 private:
  class Keeper : public ProcessSink {
   public:
    Keeper(MemorySink& owner, const StringPool& strings) : owner_(owner), strings_(strings) {}
    void add(const Record& record) override { kept_.records.push_back(record); }
    void finish(const Process& process) override {
      kept_.process = process;
      for (StringId id = 0; id < strings_.size(); ++id) kept_.strings.emplace_back(strings_[id]);
      const std::scoped_lock lock(owner_.mutex_);
      owner_.processes.push_back(std::move(kept_));
    }

   private:
    MemorySink& owner_;
    const StringPool& strings_;
    KeptProcess kept_;
  };

  std::mutex mutex_;
};

}  // namespace ampscope::testing
