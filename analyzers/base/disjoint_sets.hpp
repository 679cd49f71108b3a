#pragma once

#include <algorithm>
#include <numeric>
#include <vector>

namespace ampscope {

/// The numbers from 0 up, in sets that are joined two at a time.
class DisjointSets {
 public:
  explicit DisjointSets(std::size_t count) : parents_(count) {
    std::iota(parents_.begin(), parents_.end(), 0);
  }

  std::size_t size() const { return parents_.size(); }

  void join(std::size_t one, std::size_t other) {
    const auto [low, high] = std::minmax({first_of(one), first_of(other)});
    parents_[high] = low;
  }

  /// The lowest number in this one's set.
  std::size_t first_of(std::size_t number) {
    while (parents_[number] != number) number = parents_[number] = parents_[parents_[number]];
    return number;
  }

 private:
  std::vector<std::size_t> parents_;
};

}  // namespace ampscope
