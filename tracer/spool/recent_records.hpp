#pragma once

#include <deque>
#include <vector>

#include "tracer/records/sink.hpp"

namespace ampscope::spool {

/// Holds a process's records for as long as they belong to its last steps.
class RecentRecords {
 public:
  RecentRecords(const StringPool& strings, std::size_t steps) : strings_(strings), most_steps_(steps) {}

  void add(const Record& record);

  /// Past this many records of detail, the oldest steps lose all of theirs.
  void limit_detail(std::size_t records) { most_detail_ = records; }
  /// The steps up to this one have lost some of their detail, and count as having none.
  void lose_detail_until(std::int64_t step) {
    detail_lost_until_ = std::max(detail_lost_until_, std::optional(step));
  }

  /// Lets go of what is old. Call it before send_to().
  void sweep();
  void send_to(ProcessSink& sink) const;

  /// From the end of one step to the end of the next, among all that were added.
  std::optional<Nanoseconds> longest_step() const { return longest_step_; }

 private:
  struct EndedStep {
    std::int64_t number = 0;
    Nanoseconds end = 0;
  };

  void add_step(EndedStep step);
  void shed_detail();

  const StringPool& strings_;
  std::size_t most_steps_;
  std::size_t most_detail_ = 0;
  std::deque<EndedStep> steps_;  ///< The last ones, after the one before them.
  std::vector<Record> lasting_;
  std::deque<Record> summaries_;
  std::deque<Record> detail_;
  std::size_t size_after_sweep_ = 1;
  std::optional<std::int64_t> detail_lost_until_;
  std::optional<Nanoseconds> longest_step_;
};

}  // namespace ampscope::spool
