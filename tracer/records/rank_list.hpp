#pragma once

#include <compare>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace ampscope {

/// The members of a group, in the group's order. Every rank names the members of its groups, so they are
/// kept as evenly spaced runs: a plain list would grow with the square of the job's size.
class RankList {
 public:
  static constexpr int kMostRanks = 1 << 24;

  /// Reads what text() writes. Nothing for any other text, or for ranks from kMostRanks on.
  static std::optional<RankList> parse(std::string_view text);

  /// Takes a rank from 0 up to kMostRanks.
  void append(int rank);

  int size() const { return size_; }
  bool empty() const { return size_ == 0; }
  /// The job's rank that has this rank within the group, if the group is that large.
  std::optional<int> member(int position) const;
  /// The rank within the group of this rank of the job.
  std::optional<int> position_of(int rank) const;
  std::vector<int> all() const;

  /// "0-7", "3", "1-13/4,2": ends are included, and a step follows the slash.
  std::string text() const;

  auto operator<=>(const RankList&) const = default;

 private:
  struct Run {
    int first = 0;
    int step = 1;
    int count = 1;

    int last() const { return first + step * (count - 1); }
    auto operator<=>(const Run&) const = default;
  };

  std::vector<Run> runs_;
  int size_ = 0;
};

}  // namespace ampscope
