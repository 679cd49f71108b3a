// A trace lists its records thread by thread, or stream by stream, and each of those in order.
#pragma once

#include <algorithm>

namespace ampscope {

/// As a stable sort, but much faster for a list that consists of a few sorted runs.
template <typename List, typename Key>
void sort_by_merging_runs(List& list, Key key) {
  constexpr int kMostRuns = 4;
  auto sorted_end = std::ranges::is_sorted_until(list, {}, key);
  for (int runs = 1; sorted_end != list.end(); ++runs) {
    const auto run_end =
        runs < kMostRuns ? std::ranges::is_sorted_until(sorted_end, list.end(), {}, key) : list.end();
    if (runs == kMostRuns) std::ranges::stable_sort(sorted_end, run_end, {}, key);
    std::ranges::inplace_merge(list.begin(), sorted_end, run_end, {}, key);
    sorted_end = run_end;
  }
}

}  // namespace ampscope
