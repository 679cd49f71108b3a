#pragma once

#include <algorithm>
#include <functional>
#include <queue>
#include <utility>
#include <vector>

#include "analyzers/base/packed_list.hpp"

namespace ampscope {

/// Takes rows in any order and gives them back by their `start`, and equal ones as they came. It is a merge
/// sort whose sorted runs are packed, so it never holds more than one run at full size.
template <typename Row>
class StartOrder {
 public:
  void add(const Row& row) {
    unsorted_.push_back(row);
    if (unsorted_.size() == kRunRows) close_run();
  }

  /// Visits every row, and frees them as it goes.
  template <typename Visit>
  void drain(Visit visit) && {
    close_run();
    unsorted_ = std::vector<Row>();
    using Head = std::pair<std::int64_t, std::size_t>;  // A run's next start, and the run.
    std::priority_queue<Head, std::vector<Head>, std::greater<>> heads;
    for (std::size_t run = 0; run < runs_.size(); ++run) heads.emplace(runs_[run][0].start, run);
    std::vector<std::size_t> taken(runs_.size());
    while (!heads.empty()) {
      const std::size_t run = heads.top().second;
      heads.pop();
      PackedList<Row>& rows = runs_[run];
      std::size_t& next = taken[run];
      // Runs seldom overlap, so each is read on for as long as it is ahead.
      do {
        visit(rows.take(next++));
      } while (next < rows.size() && (heads.empty() || Head(rows[next].start, run) < heads.top()));
      next < rows.size() ? heads.emplace(rows[next].start, run) : void(rows = {});
    }
  }

 private:
  static constexpr std::size_t kRunRows = 1 << 15;

  void close_run() {
    if (unsorted_.empty()) return;
    if (!std::ranges::is_sorted(unsorted_, {}, &Row::start))
      std::ranges::stable_sort(unsorted_, {}, &Row::start);
    PackedList<Row>& run = runs_.emplace_back();
    for (const Row& row : unsorted_) run.push_back(row);
    unsorted_.clear();
  }

  std::vector<Row> unsorted_;
  std::vector<PackedList<Row>> runs_;
};

}  // namespace ampscope
