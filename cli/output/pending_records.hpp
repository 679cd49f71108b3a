// A process's records that have been read, and wait until their steps are complete.
#pragma once

#include <deque>
#include <limits>
#include <tuple>

#include "analyzers/base/intervals.hpp"
#include "tracer/records/sink.hpp"

namespace ampscope::cli {

/// Records come late: a step's values once the device has them, and its kernels once CUPTI hands them over.
class PendingRecords {
 public:
  /// The first of the pending records, in whole steps.
  struct Stretch {
    Interval time;
    std::size_t steps = 0;
    /// The job's own number of the first step that stays.
    std::int64_t next_step = std::numeric_limits<std::int64_t>::max();
  };

  explicit PendingRecords(const StringPool& strings) : strings_(strings) {}

  void add(const Record& record);
  /// Says that CUPTI still holds records from this time on, or none.
  void expect_kernels_from(std::optional<Nanoseconds> time) { unflushed_since_ = time; }

  std::size_t size() const { return size_; }
  /// The number of the first step.
  std::optional<std::int64_t> first_step() const;
  /// Of the first step whose records may still come. Nothing if no step is pending.
  std::optional<std::int64_t> first_incomplete_step() const;

  /// The complete steps before this one.
  Stretch before_step(std::int64_t number) const;
  /// For a process with no step in sight.
  Stretch so_far() const { return {{taken_until_, latest_}}; }
  Stretch everything() const;

  void take(const Stretch& stretch, ProcessSink& sink);

 private:
  template <typename Variant>
  struct ListsOf;
  template <typename... Kinds>
  struct ListsOf<std::variant<Kinds...>> {
    using Type = std::tuple<std::deque<Kinds>...>;
  };
  struct EndedStep {
    std::int64_t number = 0;
    Nanoseconds end = 0;
  };

  Nanoseconds gpu_complete_until() const;
  std::size_t complete_steps() const;

  const StringPool& strings_;
  ListsOf<Record>::Type lists_;  ///< A list for each kind, since a kernel is a third of the size of a Record.
  std::size_t size_ = 0;
  std::deque<EndedStep> steps_;
  Nanoseconds taken_until_ = 0;
  Nanoseconds latest_ = 0;
  Nanoseconds latest_kernel_ = 0;
  std::optional<Nanoseconds> unflushed_since_;
};

}  // namespace ampscope::cli
