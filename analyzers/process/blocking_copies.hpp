// A copy from the GPU to memory that is not pinned, as in `.cpu()`, waits for the GPU inside cudaMemcpyAsync.
// Its name does not show that, but its times do: the copy ends before the call returns.
#pragma once

#include <algorithm>
#include <deque>
#include <map>

#include "analyzers/base/intervals.hpp"

namespace ampscope {

class BlockingCopies {
 public:
  /// Takes the calls that launch copies.
  void add(const ApiCall& call) {
    if (call.end - call.start > kOverhead)
      calls_.push_back({call.correlation, call.thread, {call.start, call.end}});
  }
  void add(const Copy& copy) {
    if (copy.kind == CopyKind::device_to_host) ends_.emplace_back(copy.correlation, copy.end);
  }

  /// Each wait reaches into the synchronisation with which PyTorch follows the copy, so that the two are one.
  void add_waits_to(std::map<ThreadId, IntervalGatherer>& waits) {
    std::ranges::sort(ends_);
    for (const auto& [correlation, thread, time] : calls_) {
      const auto end = std::ranges::lower_bound(ends_, std::pair(correlation, time.start));
      if (end != ends_.end() && end->first == correlation && time.holds(end->second))
        waits[thread].add({time.start, time.end + kOverhead});
    }
  }

 private:
  /// A call that waits for nothing takes less than this.
  static constexpr Nanoseconds kOverhead = 20'000;

  struct Call {
    CorrelationId correlation = 0;
    ThreadId thread = 0;
    Interval time;
  };

  std::deque<Call> calls_;
  std::deque<std::pair<CorrelationId, Nanoseconds>> ends_;
};

}  // namespace ampscope
