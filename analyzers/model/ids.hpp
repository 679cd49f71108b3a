// Numbers that are easy to mistake for each other, as types that cannot be.
#pragma once

#include <compare>
#include <concepts>
#include <cstdint>

namespace ampscope {

/// What the job calls a rank. The input may hold any of them, so it is no index.
struct RankNumber {
  int value = 0;

  auto operator<=>(const RankNumber&) const = default;
};

/// A place in one list, which `Tag` names.
template <typename Tag>
class Index {
 public:
  Index() = default;
  explicit Index(std::integral auto place) : place_(static_cast<std::uint32_t>(place)) {}

  std::size_t get() const { return place_; }
  explicit operator std::int64_t() const { return place_; }
  auto operator<=>(const Index&) const = default;

 private:
  std::uint32_t place_ = 0;
};

using RankIndex = Index<struct InRanksOfRun>;
using StepIndex = Index<struct InStepsOfRank>;
using MatchIndex = Index<struct InMatchesOfRun>;

}  // namespace ampscope
